// Each thread starts on its own share of the tasks, so that from one step to the next it meets the
// data that its cache already holds. When its share is done it takes from the others' shares.
//
// A cache line takes some 100 ns to move between cores, so the caller writes just one to start a
// job, however many workers there are. They all watch that line, and work their shares out from it.

#include "base/threads/thread_pool.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>

#include "base/memory/memory_budget.h"
#include "base/numeric/float_mode.h"
#include "base/os/system.h"
#include "base/threads/interruption.h"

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
  if (condition()) {
    return true;
  }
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

struct alignas(64) Slot {
  /// Tasks are numbered on from job to job, so what an earlier job left here needs no resetting.
  std::atomic<int64_t> next_task = 0;
  std::atomic<bool> is_working = false;
  alignas(64) std::atomic<bool> asleep = false;
  std::mutex mutex;
  std::condition_variable wakeup;
};

/// A worker may read the plain fields only if it saw the job open after it set Slot::is_working.
struct alignas(64) Job {
  /// 0 while no job is open. Otherwise its number * max_threads + its last slot.
  std::atomic<int64_t> ticket = 0;
  int threads = 1;
  Flushing flushing = Flushing::none;
  Account* account = nullptr;
  int64_t first_task = 0;
  int64_t count = 0;
  std::optional<Task> task;
};

class Pool {
 public:
  bool try_acquire() {
    return !busy_.load(std::memory_order_relaxed) &&
           !busy_.exchange(true, std::memory_order_acquire);
  }

  /// The pool must have been acquired; this releases it.
  void run(int threads, int64_t count, Task task) {
    start_workers(threads);
    threads = std::min(threads, started_);
    job_.threads = threads;
    job_.flushing = current_flushing();
    job_.account = Account::current();
    job_.first_task = std::exchange(tasks_so_far_, tasks_so_far_ + count);
    job_.count = count;
    job_.task.emplace(task);
    job_.ticket = ++jobs_so_far_ * max_threads + threads - 1;
    for (int slot = 1; slot < threads; ++slot) {
      wake(slots_[slot]);
    }
    take_tasks(0);
    // A worker that has not joined by now is not waited for.
    job_.ticket = 0;
    for (int slot = 1; slot < threads; ++slot) {
      while (!spin_until([&] { return !slots_[slot].is_working; })) {
        keep_first_error(Interruption::check);
        std::this_thread::yield();
      }
    }
    const std::exception_ptr error = std::exchange(error_, nullptr);
    if (error) {
      has_failed_ = false;
    }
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

  static void wake(Slot& slot) {
    if (slot.asleep) {
      const std::lock_guard lock(slot.mutex);
      slot.wakeup.notify_one();
    }
  }

  [[noreturn]] void serve(int index) {
    Slot& slot = slots_[index];
    // The caller follows the run's options, and fails the job if they say so.
    const Interruption on_failure(&has_failed_);
    int64_t served = 0;
    int64_t ticket = 0;
    const auto is_wanted = [&] {
      ticket = job_.ticket;
      return ticket != served && ticket % max_threads >= index;
    };
    while (true) {
      if (!spin_until(is_wanted)) {
        std::unique_lock lock(slot.mutex);
        slot.asleep = true;
        // No loop: after a job that was missed the next is near, and is best met spinning.
        if (!is_wanted()) {
          slot.wakeup.wait(lock);
        }
        slot.asleep = false;
        continue;
      }
      slot.is_working = true;
      if (is_wanted()) {
        served = ticket;
        set_float_mode(job_.flushing);
        const AccountScope account(job_.account);
        take_tasks(index);
      }
      slot.is_working.store(false, std::memory_order_release);
    }
  }

  void take_tasks(int own) {
    const int threads = job_.threads;
    const int64_t first = job_.first_task;
    const int64_t count = job_.count;
    const Task task = *job_.task;
    keep_first_error([&] {
      for (int step = 0; step < threads; ++step) {
        const int owner = (own + step) % threads;
        const int64_t begin = first + count * owner / threads;
        const int64_t end = first + count * (owner + 1) / threads;
        std::atomic<int64_t>& next = slots_[owner].next_task;
        int64_t seen = next.load(std::memory_order_relaxed);
        while (std::max(seen, begin) < end && !has_failed_.load(std::memory_order_relaxed)) {
          const int64_t taken = std::max(seen, begin);
          if (next.compare_exchange_weak(seen, taken + 1, std::memory_order_relaxed)) {
            if (own == 0) {
              Interruption::check();
            }
            task(taken - first, own);
            seen = next.load(std::memory_order_relaxed);
          }
        }
      }
    });
  }

  template <typename Work>
  void keep_first_error(Work work) {
    try {
      work();
    } catch (...) {
      if (!has_failed_.exchange(true)) {
        error_ = std::current_exception();
      }
    }
  }

  std::array<Slot, max_threads> slots_;
  Job job_;
  /// Every task reads it, so it shares no line with what the caller writes for each job.
  alignas(64) std::atomic<bool> has_failed_ = false;
  alignas(64) std::atomic<bool> busy_ = false;
  int started_ = 1;  // Slot 0 is the caller's.
  int64_t jobs_so_far_ = 0;
  int64_t tasks_so_far_ = 0;
  std::exception_ptr error_;
};

/// Never destroyed, since its workers outlive static destructors. A forked child inherits none of
/// them, so it gets a new pool.
Pool& the_pool() {
  static Pool* pool = [] {
    os::call_in_forked_child([] { pool = new Pool; });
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
    if (index > 0) {
      Interruption::check();
    }
    task(index, 0);
  }
}

}  // namespace tenon
