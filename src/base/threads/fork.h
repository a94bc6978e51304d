#pragma once

// Staying usable in the child of a fork, which has none of the parent's other threads.

#include <cstdint>
#include <mutex>

namespace tenon {

/// One of a few mutexes that a fork waits for, so that the child finds it open and what it guards
/// whole. Unrelated objects share each, so hold it briefly, and take no other meanwhile.
std::mutex& fork_safe_mutex();

/// It is higher in a forked child than it was in the parent, from the first call on.
int fork_generation();

}  // namespace tenon
