#include "base/memory/memory_budget.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace tenon {
namespace {

/// What keeping track of a block takes. A loop may gather millions of small ones.
constexpr int64_t bookkeeping_bytes = 512;

thread_local Account* current_account = nullptr;

}  // namespace

bool MemoryBudget::try_take(int64_t bytes) {
  for (int64_t used = used_; bytes <= limit_ - used;) {
    if (used_.compare_exchange_weak(used, used + bytes)) {
      return true;
    }
  }
  return false;
}

void MemoryBudget::take(int64_t bytes) {
  if (try_take(bytes)) {
    return;
  }
  if (bytes <= limit_) {
    const std::lock_guard lock(mutex_);
    spares_.clear();
  }
  if (!try_take(bytes)) {
    fail(ErrorCode::out_of_memory,
         "out of memory: {} more bytes are needed, {} are in use, and memory_limit is {}", bytes,
         used_.load(), limit_);
  }
}

void MemoryBudget::keep_spare(const void* owner, Memory memory) {
  const std::lock_guard lock(mutex_);
  spares_[owner] = std::move(memory);
}

Memory MemoryBudget::take_spare(const void* owner) {
  const std::lock_guard lock(mutex_);
  const auto entry = spares_.extract(owner);
  return entry.empty() ? nullptr : std::move(entry.mapped());
}

Account* Account::current() {
  return current_account;
}

std::shared_ptr<Account> Account::shared_current() {
  return current_account == nullptr ? nullptr : current_account->shared_from_this();
}

Account* Account::make_current(Account* account) {
  return std::exchange(current_account, account);
}

void Account::take(int64_t bytes) {
  budget_->take(bytes);
  // Work that a stopped run has left behind may still allocate.
  for (int64_t held = held_; held >= 0;) {
    if (held_.compare_exchange_weak(held, held + bytes)) {
      return;
    }
  }
  budget_->give_back(bytes);
}

void Account::give_back(int64_t bytes) {
  if (held_.fetch_sub(bytes) > 0) {
    budget_->give_back(bytes);
  }
}

void Account::hand_over() {
  budget_->give_back(held_.exchange(-1));
}

Reservation::Reservation(int64_t bytes, Kind kind)
    : bytes_(std::clamp<int64_t>(bytes, 0, INT64_MAX - bookkeeping_bytes) + bookkeeping_bytes),
      kind_(kind) {
  Account* account = Account::current();
  if (account == nullptr) {
    return;
  }
  if (kind == Kind::lasting) {
    account->budget()->take(bytes_);
  } else {
    account->take(bytes_);
  }
  account_ = account->shared_from_this();
}

Reservation::~Reservation() {
  if (!account_) {
    return;
  }
  if (kind_ == Kind::lasting) {
    account_->budget()->give_back(bytes_);
  } else {
    account_->give_back(bytes_);
  }
}

Memory Reservation::attach_to(Memory block) && {
  if (!account_) {
    return block;
  }
  const auto both =
      std::make_shared<std::pair<Reservation, Memory>>(std::move(*this), std::move(block));
  return {both, both->second.get()};
}

Reservation reserve_wide_numbers(int64_t count) {
  return Reservation(std::min(count, INT64_MAX / 8) * 8);
}

}  // namespace tenon
