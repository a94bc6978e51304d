#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/function_ref.h"
#include "primitives/primitive.h"
#include "primitives/range_fault.h"

namespace tenon {

/// What a step found out of range, on a device that cannot throw.
struct StepFault {
  /// From its Launch.
  const void* origin;
  RangeFault range;
};

/// Work that a queue has recorded, with all its addresses. Calling it starts that work again.
using Recording = std::function<void()>;

/// Carries one run's work to a device, in order. It serves one thread at a time.
class Queue {
 public:
  virtual ~Queue() = default;

  /// Ties the queue to the calling thread, until leave().
  virtual void enter() {}
  /// Also waits for whatever is still running, and drops its errors.
  virtual void leave() noexcept {}
  /// Lets the next leave() return without waiting.
  virtual void leave_running() {}
  /// Whether its work keeps its order with the caller's own, so that a run need not wait at its
  /// end.
  virtual bool is_callers() const { return false; }

  /// Only for a device that does not share the host's memory. The host's side must stay valid, and
  /// a download may be incomplete, until finish(), which must follow.
  virtual void upload(const void* /*host*/, Address /*target*/, int64_t /*bytes*/) {}
  virtual void download(Address /*source*/, void* /*host*/, int64_t /*bytes*/) {}
  virtual void copy(Address /*source*/, Address /*target*/, int64_t /*bytes*/) {}

  /// Waits for the work so far and completes its downloads, in the middle of a run.
  virtual void wait() {}

  /// Whether it can record and replay at present.
  virtual bool can_replay() const { return false; }
  /// Records the steps that `work` runs, without doing them. The result is empty if that fails.
  virtual Recording record(FunctionRef<void()> /*work*/) { return {}; }

  /// Whether a step has found a fault by now, for finish() to give. It does not wait.
  virtual bool has_fault() const { return false; }
  /// Waits for all the work so far.
  virtual std::optional<StepFault> finish() { return std::nullopt; }
};

}  // namespace tenon
