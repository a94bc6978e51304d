#pragma once

// The interface of a back end.

#include <functional>
#include <memory>
#include <optional>

#include "base/memory.h"
#include "primitives/abilities.h"
#include "primitives/primitive.h"
#include "primitives/range_fault.h"

namespace tenon {

/// What a step found out of range, on a device that cannot throw.
struct StepFault {
  /// From its Launch.
  const void* origin;
  RangeFault range;
};

/// Carries one run's work to a device, in order. It serves one thread at a time.
class Queue {
 public:
  virtual ~Queue() = default;

  /// Ties the queue to the calling thread, until leave().
  virtual void enter() {}
  /// Also waits for whatever is still running, and drops its errors.
  virtual void leave() noexcept {}
  /// Lets the next leave() return without waiting. False if the queue cannot allow that.
  virtual bool leave_running() { return false; }

  /// Only for a device that does not share the host's memory. Either side may be the host's, and
  /// must stay valid until finish().
  virtual void copy(const void* /*source*/, void* /*target*/, int64_t /*bytes*/) {}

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
};

/// A constant in a device's memory.
struct Weight {
  Memory memory;
  /// See Layout::packing.
  int packing = 0;
};

/// Every method is safe from many threads at once.
class Device {
 public:
  virtual ~Device() = default;

  /// True if steps can read the caller's tensors where they are.
  virtual bool shares_host_memory() const = 0;
  /// True if prepare() is slow the first time that it meets a kind of step.
  virtual bool compiles_kernels() const = 0;
  virtual Abilities abilities() const { return {}; }

  virtual Memory allocate(int64_t bytes) = 0;
  /// Copies or packs a constant, whose elements need not be aligned. It keeps no pointer to them.
  virtual Weight load_weight(const Tensor& tensor, const WeightUse& use) = 0;

  /// The step may point to `operation`, which outlives it.
  virtual Step prepare(const Operation& operation) = 0;

  virtual std::unique_ptr<Queue> make_queue() = 0;
};

}  // namespace tenon
