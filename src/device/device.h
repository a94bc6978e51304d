#pragma once

// The interface of a back end.

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "base/function_ref.h"
#include "base/memory/memory.h"
#include "primitives/capabilities.h"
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

  /// Only for a device that does not share the host's memory. Either side may be the host's, and
  /// must stay valid until finish().
  virtual void copy(const void* /*source*/, void* /*target*/, int64_t /*bytes*/) {}
  /// The same, where it is known which side is the host's. A finish() must follow.
  virtual void upload(const void* /*host*/, void* /*device*/, int64_t /*bytes*/) {}
  virtual void download(const void* /*device*/, void* /*host*/, int64_t /*bytes*/) {}

  /// Whether it can record and replay at present.
  virtual bool can_replay() const { return false; }
  /// Records the steps that `work` runs, without doing them. The result is empty if that fails.
  virtual Recording record(FunctionRef<void()> /*work*/) { return {}; }

  /// Whether a step has found a fault by now, for finish() to give. It does not wait.
  virtual bool has_fault() const { return false; }
  /// Waits for all the work so far.
  virtual std::optional<StepFault> finish() { return std::nullopt; }
};

/// What a step is given when it runs.
struct Launch {
  Addresses addresses;
  void* scratch;
  Queue& queue;
  /// Stands for the step's node in a StepFault.
  const void* origin;
};

/// An operation, made ready for a device. Several runs may use it at once.
struct Step {
  std::function<void(const Launch&)> run;
  /// Memory that it needs only while it runs.
  int64_t scratch_bytes = 0;
  /// The host does its work and waits for the device, so it cannot be recorded.
  bool waits = false;
  /// How many operations of a chain it does. Their addresses follow each other in its Launch.
  size_t operation_count = 1;
};

/// One of a chain of operations, each of which reads all of the one before's only output.
struct Link {
  const Operation* operation;
  /// Which of its inputs that is, for any but the first.
  size_t input = 0;
  /// Something besides the next link needs its output.
  bool has_other_readers = true;
};

/// The addresses of `next`, given those of the operation before it in a joined step.
inline Addresses addresses_after(const Operation& earlier, const Operation& next,
                                 Addresses addresses) {
  void* const* inputs = addresses.outputs + earlier.outputs.size();
  return {inputs, inputs + next.inputs.size()};
}

/// A constant in a device's memory.
struct Weight {
  Memory memory;
  /// See Layout::packing.
  int packing = 0;
  int64_t bytes = 0;
};

/// Every method is safe from many threads at once.
class Device {
 public:
  virtual ~Device() = default;

  /// True if steps can read the caller's tensors where they are.
  virtual bool shares_host_memory() const = 0;
  /// True if a kind of step is slow the first time that it runs, unless load_kernels() came first.
  virtual bool compiles_kernels() const = 0;
  /// For all the steps that have been prepared.
  virtual void load_kernels() {}
  virtual Capabilities capabilities() const { return {}; }

  virtual Memory allocate(int64_t bytes) = 0;
  /// Frees the blocks that it keeps for later calls of allocate().
  virtual void free_kept_memory() {}
  /// Copies or packs a constant, whose elements need not be aligned. It keeps no pointer to them.
  virtual Weight load_weight(const Tensor& tensor, const WeightUse& use) = 0;

  /// The step may point to `operation`, which outlives it.
  virtual Step prepare(const Operation& operation) = 0;
  /// Whether it is worth offering chains to join().
  virtual bool joins_steps() const { return false; }
  /// One step for two or more of a chain's first operations, if the device has one.
  virtual std::optional<Step> join(std::span<const Link> /*chain*/) { return std::nullopt; }

  virtual std::unique_ptr<Queue> make_queue() = 0;
};

}  // namespace tenon
