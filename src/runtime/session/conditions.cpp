#include "runtime/session/conditions.h"

#include "base/error.h"

namespace tenon {

Conditions::Conditions(const SessionOptions& options)
    : flushing_(options.denormals == Denormals::flushed ? Flushing::all : Flushing::none) {
  if (!options.memory_limit) {
    return;
  }
  if (*options.memory_limit <= 0) {
    fail(ErrorCode::invalid_argument, "memory_limit is {}; it must be a positive number of bytes",
         *options.memory_limit);
  }
  budget_ = std::make_shared<MemoryBudget>(*options.memory_limit);
}

Conditions::Scope::Scope(const Conditions& conditions, const RunOptions* run)
    : is_run_(run != nullptr),
      account_(conditions.budget_ ? std::make_shared<Account>(conditions.budget_) : nullptr),
      account_scope_(account_.get()),
      float_mode_(is_run_ ? conditions.flushing_ : Flushing::none),
      interruption_(is_run_ ? run->stop : nullptr,
                    is_run_ && run->heartbeat ? &run->heartbeat : nullptr) {}

Conditions::Scope::~Scope() {
  if (is_run_ && account_) {
    account_->hand_over();
  }
}

}  // namespace tenon
