#pragma once

// Stopping a run from outside, between its steps and between a step's tasks.

#include <atomic>
#include <cstdint>
#include <functional>

namespace tenon {

/// While it lives, check() on this thread follows a run's options. See RunOptions for both.
class Interruption {
 public:
  /// With neither, it shields some work from an outer one.
  explicit Interruption(const std::atomic<bool>* stop = nullptr,
                        const std::function<void()>* heartbeat = nullptr);
  ~Interruption();
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;

  /// Throws if the run that this thread called is to stop. On the pool's workers it does nothing.
  static void check();

  /// How many heartbeats are in progress on this thread. Each may start a run in the midst of one.
  static int depth();

 private:
  void beat_if_due();

  Interruption* outer_;
  const std::atomic<bool>* stop_;
  const std::function<void()>* heartbeat_;
  /// In milliseconds. It is 0 until the first check.
  std::int64_t next_beat_ = 0;
};

}  // namespace tenon
