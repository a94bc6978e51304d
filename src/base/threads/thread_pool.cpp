// Each thread starts on its own share of the tasks, so that from one step to the next it meets the
// data that its cache already holds. When its share is done it takes from the others' shares.
//
// Callers that use the pool at once each get a team: the workers are dealt out in turn, and only as
// many as leave a core for each caller. A team stays the same while the callers do.
//
// A cache line takes some 100 ns to move between cores, so the caller writes just one to start a
// job, however many workers there are. They all watch that line, and work their shares out from it.

#include "base/threads/thread_pool.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>
#include <utility>

#include "base/memory/memory_budget.h"
#include "base/numeric/float_mode.h"
#include "base/os/processor.h"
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

/// Any further caller runs its tasks alone.
constexpr int max_callers = 64;

/// One caller's workers. They are numbered from 0, and its own slot is 0.
struct Team {
  /// The caller's place among them all.
  std::uint8_t rank = 0;
  std::uint8_t callers = 1;
  /// How many slots there are besides the caller's.
  std::uint8_t helpers = 0;
  std::uint8_t unused = 0;

  int worker_in(int slot) const { return rank + (slot - 1) * callers; }
  /// 0 for a worker of another team.
  int slot_of(int worker) const {
    return worker % callers == rank && worker / callers < helpers ? worker / callers + 1 : 0;
  }
};

struct alignas(8) Ticket {
  Team team{};
  /// It tells one job from the next.
  std::uint32_t number = 0;
};

/// Where one caller posts its jobs.
class Board {
 public:
  /// A team without helpers while no job is open.
  Ticket ticket() const { return ticket_; }

  void run(Team team, int64_t count, Task task, FunctionRef<void(int worker)> wake) {
    threads_ = team.helpers + 1;
    flushing_ = current_flushing();
    account_ = Account::current();
    first_task_ = std::exchange(tasks_so_far_, tasks_so_far_ + count);
    count_ = count;
    task_.emplace(task);
    ticket_ = {team, ++jobs_so_far_};
    for (int slot = 1; slot < threads_; ++slot) {
      wake(team.worker_in(slot));
    }
    take_tasks(0);
    // A worker that has not joined by now is not waited for.
    ticket_ = Ticket();
    for (int slot = 1; slot < threads_; ++slot) {
      while (!spin_until([&] { return slots_[slot].visitors == 0; })) {
        keep_first_error(Interruption::check);
        std::this_thread::yield();
      }
    }
    if (const std::exception_ptr error = std::exchange(error_, nullptr)) {
      has_failed_ = false;
      std::rethrow_exception(error);
    }
  }

  /// For a worker that has seen this ticket.
  void help(Ticket seen, int slot) {
    ++slots_[slot].visitors;
    if (std::bit_cast<std::uint64_t>(ticket()) == std::bit_cast<std::uint64_t>(seen)) {
      set_float_mode(flushing_);
      const AccountScope account(account_);
      // The caller follows the run's options, and fails the job if they say so.
      const Interruption on_failure(&has_failed_);
      take_tasks(slot);
    }
    slots_[slot].visitors.fetch_sub(1, std::memory_order_release);
  }

 private:
  struct alignas(64) Slot {
    /// Tasks are numbered on from job to job, so what an earlier job left here needs no resetting.
    std::atomic<int64_t> next_task = 0;
    /// The worker that holds the slot, and any that comes too late for an earlier job.
    std::atomic<int> visitors = 0;
  };

  void take_tasks(int own) {
    const int threads = threads_;
    const int64_t first = first_task_;
    const int64_t count = count_;
    const Task task = *task_;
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

  // One cache line. A worker may read it only if it saw the job open after it came as a visitor.
  alignas(64) std::atomic<Ticket> ticket_{};
  int threads_ = 1;
  Flushing flushing_ = Flushing::none;
  Account* account_ = nullptr;
  int64_t first_task_ = 0;
  int64_t count_ = 0;
  std::optional<Task> task_;
  /// Every task reads it, so it shares no line with what the caller writes for each job.
  alignas(64) std::atomic<bool> has_failed_ = false;
  alignas(64) std::uint32_t jobs_so_far_ = 0;
  int64_t tasks_so_far_ = 0;
  std::exception_ptr error_;
  std::array<Slot, max_threads> slots_;
};

/// What a thread has to do with the pool.
struct Caller {
  /// Its bit in the pool's set of callers, or -1.
  int seat = -1;
  int scopes = 0;
  /// A task's own parallel_for() runs on its thread alone.
  bool is_in_job = false;
};

thread_local Caller this_caller;

class Pool {
 public:
  /// -1 if there is none to be had.
  int take_seat() {
    std::uint64_t taken = callers_.load(std::memory_order_relaxed);
    for (int seat = std::countr_one(taken); seat < max_callers; seat = std::countr_one(taken)) {
      if (callers_.compare_exchange_weak(taken, taken | bit_of(seat))) {
        return seat;
      }
    }
    return -1;
  }

  void leave(int seat) { callers_ &= ~bit_of(seat); }

  /// Starts the workers that it needs.
  Team team_of(int seat, int threads) {
    const std::uint64_t callers = callers_.load(std::memory_order_relaxed);
    const int count = std::popcount(callers);
    const int rank = std::popcount(callers & (bit_of(seat) - 1));
    const int workers = start_workers(std::min(std::max(cores_, threads), count * threads) - count);
    const int helpers = std::min(threads - 1, (workers - rank + count - 1) / count);
    return {static_cast<std::uint8_t>(rank), static_cast<std::uint8_t>(count),
            static_cast<std::uint8_t>(helpers)};
  }

  void run(int seat, Team team, int64_t count, Task task) {
    if (boards_[seat] == nullptr) {
      boards_[seat] = new Board;
    }
    boards_[seat].load()->run(team, count, task, [&](int worker) {
      if (Sleeper& sleeper = sleepers_[worker]; sleeper.is_asleep) {
        const std::lock_guard lock(sleeper.mutex);
        sleeper.wakeup.notify_one();
      }
    });
  }

 private:
  struct alignas(64) Sleeper {
    std::atomic<bool> is_asleep = false;
    std::mutex mutex;
    std::condition_variable wakeup;
  };

  static std::uint64_t bit_of(int seat) { return std::uint64_t{1} << seat; }

  /// Returns how many of that many there are.
  int start_workers(int wanted) {
    if (started_ < wanted) {
      const std::lock_guard lock(start_mutex_);
      try {
        for (; started_ < wanted; ++started_) {
          std::thread([this, worker = started_.load()] { serve(worker); }).detach();
        }
      } catch (const std::system_error&) {
        return started_;  // The threads that there are do all the tasks.
      }
    }
    return std::max(wanted, 0);
  }

  /// That of the caller to whom a worker is dealt, or null.
  Board* board_for(int worker) const {
    std::uint64_t callers = callers_;
    for (int rank = callers == 0 ? 0 : worker % std::popcount(callers); rank > 0; --rank) {
      callers &= callers - 1;
    }
    return callers == 0 ? nullptr : boards_[std::countr_zero(callers)].load();
  }

  [[noreturn]] void serve(int worker) {
    this_caller.is_in_job = true;
    Sleeper& sleeper = sleepers_[worker];
    std::pair<Board*, std::uint32_t> served;
    Board* board = nullptr;
    Ticket ticket;
    const auto is_wanted = [&] {
      board = board_for(worker);
      ticket = board == nullptr ? Ticket() : board->ticket();
      return ticket.team.helpers > 0 && std::pair(board, ticket.number) != served &&
             ticket.team.slot_of(worker) > 0;
    };
    while (true) {
      if (spin_until(is_wanted)) {
        served = {board, ticket.number};
        board->help(ticket, ticket.team.slot_of(worker));
        continue;
      }
      std::unique_lock lock(sleeper.mutex);
      sleeper.is_asleep = true;
      // No loop: after a job that was missed the next is near, and is best met spinning.
      if (!is_wanted()) {
        sleeper.wakeup.wait(lock);
      }
      sleeper.is_asleep = false;
    }
  }

  /// A bit for each seat that is taken.
  alignas(64) std::atomic<std::uint64_t> callers_ = 0;
  alignas(64) std::array<std::atomic<Board*>, max_callers> boards_{};
  int cores_ = std::min(available_cores(), max_threads);
  std::atomic<int> started_ = 0;
  std::mutex start_mutex_;
  std::array<Sleeper, max_threads> sleepers_;
};

/// Never destroyed, since its workers outlive static destructors. A forked child inherits none of
/// them, so it gets a new pool.
Pool& the_pool() {
  static Pool* pool = [] {
    os::call_in_forked_child([] {
      pool = new Pool;
      this_caller.seat = -1;
    });
    return new Pool;
  }();
  return *pool;
}

/// False if the caller has no helper.
bool run_with_team(int threads, int64_t count, Task task) {
  Caller& caller = this_caller;
  if (caller.is_in_job) {
    return false;
  }
  Pool& pool = the_pool();
  const TeamScope scope;
  caller.seat = caller.seat < 0 ? pool.take_seat() : caller.seat;
  Team team = caller.seat < 0 ? Team() : pool.team_of(caller.seat, threads);
  team.helpers = static_cast<std::uint8_t>(std::min<int64_t>(team.helpers, count - 1));
  if (team.helpers == 0) {
    return false;
  }
  caller.is_in_job = true;
  const auto end_job = [](Caller* own) { own->is_in_job = false; };
  const std::unique_ptr<Caller, decltype(end_job)> in_job(&caller, end_job);
  pool.run(caller.seat, team, count, task);
  return true;
}

}  // namespace

TeamScope::TeamScope() {
  ++this_caller.scopes;
}

TeamScope::~TeamScope() {
  if (Caller& caller = this_caller; --caller.scopes == 0 && caller.seat >= 0) {
    the_pool().leave(std::exchange(caller.seat, -1));
  }
}

void parallel_for(int threads, int64_t count, Task task) {
  if (threads > 1 && count > 1 && run_with_team(std::min(threads, max_threads), count, task)) {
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
