#pragma once

// Stopping a run from outside, between its steps and within them.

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

  /// Throws if the run that this thread works for is to stop. It takes some nanoseconds.
  static void check();

  /// For work that has no checks in it, such as another library's. In a run that may be stopped it
  /// gets a thread of its own, which is left behind to finish if the run is. So it must own all
  /// that it touches.
  static void run_abandonable(std::function<void()> work);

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

/// For a loop whose rounds are too short, or too uneven, to call Interruption::check() in each.
class InterruptionPoll {
 public:
  /// The work between two checks, in steps of about a nanosecond to a microsecond.
  static constexpr std::int64_t interval = 1 << 16;

  void count(std::int64_t work = 1) {
    left_ -= work;
    if (left_ < 0) [[unlikely]] {
      left_ = interval;
      Interruption::check();
    }
  }

 private:
  std::int64_t left_ = interval;
};

/// Calls work(first, count) for consecutive pieces of a long stretch, with a check between them.
template <typename Work>
void for_each_piece(std::int64_t length, Work work) {
  std::int64_t first = 0;
  for (; length - first > InterruptionPoll::interval; first += InterruptionPoll::interval) {
    work(first, InterruptionPoll::interval);
    Interruption::check();
  }
  work(first, length - first);
}

}  // namespace tenon
