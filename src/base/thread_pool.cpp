// Each thread starts on its own share of the tasks, so that from one step to the next it meets the
// data that its cache already holds. When its share is done it takes from the others' shares.

#include "base/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

namespace tenon {
namespace {

/// Long enough to bridge the gap between two steps of a run; waking a thread costs about as much.
constexpr std::chrono::microseconds spin_time{200};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Returns false if the condition is still unmet after spin_time.
template <typename Condition>
bool spin_until(Condition condition) {
  const auto deadline = std::chrono::steady_clock::now() + spin_time;
  while (std::chrono::steady_clock::now() < deadline) {
    for (int i = 0; i < 16; ++i) {
      if (condition()) {
        return true;
      }
      relax();
    }
  }
  return false;
}

enum class State : std::uint8_t { idle, offered, working };

struct alignas(64) Slot {
  std::atomic<int64_t> next_task = 0;
  int64_t end_task = 0;
  alignas(64) std::atomic<State> state = State::idle;
  std::atomic<bool> asleep = false;
  std::mutex mutex;
  std::condition_variable wakeup;
};

class Pool {
 public:
  bool try_acquire() { return !busy_.exchange(true, std::memory_order_acquire); }

  /// The pool must have been acquired; this releases it.
  void run(int threads, int64_t count, Task task) {
    start_workers(threads);
    threads_ = std::min(threads, started_);
    task_ = &task;
    for (int slot = 0; slot < threads_; ++slot) {
      slots_[slot].next_task.store(count * slot / threads_, std::memory_order_relaxed);
      slots_[slot].end_task = count * (slot + 1) / threads_;
    }
    for (int slot = 1; slot < threads_; ++slot) {
      offer(slots_[slot]);
    }
    take_tasks(0);
    for (int slot = 1; slot < threads_; ++slot) {
      withdraw_or_await(slots_[slot]);
    }
    const std::exception_ptr error = std::exchange(error_, nullptr);
    busy_.store(false, std::memory_order_release);
    if (error) {
      std::rethrow_exception(error);
    }
  }

 private:
  void start_workers(int threads) {
    for (; started_ < threads; ++started_) {
      try {
        std::thread([this, slot = started_] { serve(slot); }).detach();
      } catch (const std::system_error&) {
        return;  // The threads that there are do all the tasks.
      }
    }
  }

  static void offer(Slot& slot) {
    slot.state = State::offered;
    if (slot.asleep) {
      const std::lock_guard lock(slot.mutex);
      slot.wakeup.notify_one();
    }
  }

  /// A worker that has not woken up by the time the tasks are done is not waited for.
  static void withdraw_or_await(Slot& slot) {
    State expected = State::offered;
    if (slot.state.compare_exchange_strong(expected, State::idle)) {
      return;
    }
    while (!spin_until([&] { return slot.state == State::idle; })) {
      std::this_thread::yield();
    }
  }

  [[noreturn]] void serve(int index) {
    Slot& slot = slots_[index];
    const auto is_offered = [&] { return slot.state == State::offered; };
    while (true) {
      if (!spin_until(is_offered)) {
        std::unique_lock lock(slot.mutex);
        slot.asleep = true;
        // No loop: after an offer that was withdrawn the next is near, and is best met spinning.
        if (!is_offered()) {
          slot.wakeup.wait(lock);
        }
        slot.asleep = false;
      }
      State expected = State::offered;
      if (slot.state.compare_exchange_strong(expected, State::working)) {
        take_tasks(index);
        slot.state = State::idle;
      }
    }
  }

  void take_tasks(int own) {
    try {
      for (int step = 0; step < threads_; ++step) {
        Slot& share = slots_[(own + step) % threads_];
        while (share.next_task.load(std::memory_order_relaxed) < share.end_task) {
          const int64_t task = share.next_task.fetch_add(1, std::memory_order_relaxed);
          if (task < share.end_task) {
            (*task_)(task, own);
          }
        }
      }
    } catch (...) {
      const std::lock_guard lock(error_mutex_);
      if (!error_) {
        error_ = std::current_exception();
      }
    }
  }

  std::array<Slot, max_threads> slots_;
  std::atomic<bool> busy_ = false;
  int started_ = 1;  // Slot 0 is the caller's.
  int threads_ = 1;
  const Task* task_ = nullptr;
  std::mutex error_mutex_;
  std::exception_ptr error_;
};

/// Never destroyed, since its workers outlive static destructors. A forked child inherits none of
/// them, so it gets a new pool.
Pool& the_pool() {
  static Pool* pool = [] {
    pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
    return new Pool;
  }();
  return *pool;
}

}  // namespace

void parallel_for(int threads, int64_t count, Task task) {
  threads = static_cast<int>(std::min<int64_t>({threads, count, max_threads}));
  if (threads > 1 && the_pool().try_acquire()) {
    the_pool().run(threads, count, task);
    return;
  }
  for (int64_t index = 0; index < count; ++index) {
    task(index, 0);
  }
}

}  // namespace tenon
