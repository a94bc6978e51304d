#pragma once

// Letting Python's signal handlers run during a long run, so that Ctrl-C stops it.

#include <functional>

namespace tenon {

/// Notes which thread is Python's main one, now and after each fork.
void watch_main_thread();

/// For RunOptions::heartbeat. It is empty on any thread but the main one, where no handler runs.
std::function<void()> signal_heartbeat();

}  // namespace tenon
