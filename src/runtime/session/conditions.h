#pragma once

#include "base/memory/memory_budget.h"
#include "base/numeric/float_mode.h"
#include "base/threads/interruption.h"
#include "base/threads/thread_pool.h"
#include "tenon/session.h"

namespace tenon {

/// What a thread works under while it serves one model: the memory limit, the floating-point mode
/// and the ways to stop it. The pool's workers take over the first two with each job.
class Conditions {
 public:
  explicit Conditions(const SessionOptions& options);

  /// Afterwards the thread is as it was found.
  class [[nodiscard]] Scope {
   public:
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    friend class Conditions;
    /// `run` is null for a load.
    Scope(const Conditions& conditions, const RunOptions* run);

    bool is_run_;
    std::shared_ptr<Account> account_;
    AccountScope account_scope_;
    FloatModeScope float_mode_;
    Interruption interruption_;
    TeamScope team_;
  };

  /// The tensors that are made count for as long as they live.
  Scope for_load() const { return {*this, nullptr}; }
  /// The tensors that outlive it are the caller's. What `options` holds must outlive it.
  Scope for_run(const RunOptions& options = {}) const { return {*this, &options}; }

 private:
  /// Null if there is no limit.
  std::shared_ptr<MemoryBudget> budget_;
  Flushing flushing_;
};

}  // namespace tenon
