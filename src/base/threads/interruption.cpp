#include "base/threads/interruption.h"

#include <future>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/memory/memory_budget.h"
#include "base/numeric/float_mode.h"
#include "base/os/system.h"

namespace tenon {
namespace {

constexpr std::int64_t beat_milliseconds = 100;
constexpr std::int64_t clock_unread = -1;

/// Null if there is nothing to check.
thread_local Interruption* current = nullptr;
thread_local int beats_in_progress = 0;

/// The caller's code runs as it would outside the library.
class OutsideScope {
 public:
  OutsideScope() { ++beats_in_progress; }
  ~OutsideScope() { --beats_in_progress; }
  OutsideScope(const OutsideScope&) = delete;
  OutsideScope& operator=(const OutsideScope&) = delete;

 private:
  Interruption shield_;
  FloatModeScope plain_mode_;
  AccountScope no_account_{nullptr};
};

}  // namespace

Interruption::Interruption(const std::atomic<bool>* stop, const std::function<void()>* heartbeat)
    : outer_(std::exchange(current, stop == nullptr && heartbeat == nullptr ? nullptr : this)),
      stop_(stop),
      heartbeat_(heartbeat) {}

Interruption::~Interruption() {
  current = outer_;
}

void Interruption::check() {
  Interruption* own = current;
  if (own == nullptr) {
    return;
  }
  if (own->heartbeat_ != nullptr) {
    own->beat_if_due();
  }
  if (own->stop_ != nullptr && own->stop_->load(std::memory_order_relaxed)) {
    fail(ErrorCode::failure, "the run was stopped, because its terminate flag is set");
  }
}

void Interruption::run_abandonable(std::function<void()> work) {
  if (current == nullptr) {
    work();
    return;
  }
  const auto task = std::make_shared<std::packaged_task<void()>>(
      [work = std::move(work), account = Account::shared_current()] {
        const AccountScope scope(account.get());
        work();
      });
  std::future<void> done = task->get_future();
  try {
    std::thread([task] { (*task)(); }).detach();
  } catch (const std::system_error&) {
    (*task)();  // There is no thread to be had.
  }
  while (done.wait_for(std::chrono::milliseconds(10)) != std::future_status::ready) {
    check();
  }
  done.get();
}

int Interruption::depth() {
  return beats_in_progress;
}

void Interruption::beat_if_due() {
  // A small model's run has only this one check, and would feel a look at the clock.
  if (next_beat_ == 0) {
    next_beat_ = clock_unread;
    return;
  }
  const std::int64_t now = os::rough_milliseconds();
  if (now < next_beat_) {
    return;
  }
  if (next_beat_ == clock_unread) {
    next_beat_ = now + beat_milliseconds;
    return;
  }
  const OutsideScope outside;
  (*heartbeat_)();
  // Counted from its end, or a slow one would leave the run no time.
  next_beat_ = os::rough_milliseconds() + beat_milliseconds;
}

}  // namespace tenon
