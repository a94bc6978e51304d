#include "runtime/memory/arena.h"

#include <algorithm>
#include <utility>

namespace tenon {

Arena::Arena(Device& device) : device_(device) {
  if (const Account* account = Account::current();
      account != nullptr && device.shares_host_memory()) {
    budget_ = account->budget();
  }
}

Arena::~Arena() {
  free();
}

void Arena::acquire(int64_t bytes) {
  most_needed_ = std::max(most_needed_, bytes);
  if (budget_ && !block_) {
    block_ = budget_->take_spare(this);
  }
  // A small request must not fail for the sake of a large one that is over.
  const bool is_oversized = budget_ && bytes < bytes_ / 2 && budget_->is_half_used();
  if (block_ && can_hold(bytes) && !is_oversized) {
    return;
  }
  // The old block goes first, so that the two never add up.
  free();
  block_ = device_.allocate(bytes);
  bytes_ = bytes;
}

void Arena::release() {
  if (budget_) {
    budget_->keep_spare(this, std::move(block_));
  }
}

void Arena::free_if_oversized() {
  if (std::exchange(most_needed_, 0) < bytes_ / 2) {
    free();
  }
}

void Arena::free() {
  block_.reset();
  bytes_ = -1;
  if (budget_) {
    budget_->take_spare(this);
  }
}

}  // namespace tenon
