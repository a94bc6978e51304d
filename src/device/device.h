#pragma once

// The interface of a back end.

#include <functional>
#include <memory>
#include <optional>

#include "base/memory.h"
#include "primitives/primitive.h"

namespace tenon {

/// An index that a step found out of range, on a device that cannot throw.
struct IndexFault {
  size_t step;
  int64_t index;
  int64_t size;
};

/// Carries one run's work to a device, in order. It serves one thread at a time.
class Queue {
 public:
  virtual ~Queue() = default;

  /// Ties the queue to the calling thread, until leave().
  virtual void enter() {}
  /// Also waits for whatever is still running, and drops its errors.
  virtual void leave() noexcept {}

  /// Only for a device that does not share the host's memory. The host's side must stay valid
  /// until finish().
  virtual void upload(const void* /*host*/, void* /*device*/, int64_t /*bytes*/) {}
  virtual void download(const void* /*device*/, void* /*host*/, int64_t /*bytes*/) {}

  /// Waits for all the work so far.
  virtual std::optional<IndexFault> finish() { return std::nullopt; }
};

/// What a step is given when it runs.
struct Launch {
  Addresses addresses;
  void* scratch;
  Queue& queue;
  /// The step's position in its plan, for an IndexFault.
  size_t step;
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

  virtual Memory allocate(int64_t bytes) = 0;
  /// Copies or packs a constant, whose elements need not be aligned. It keeps no pointer to them.
  virtual Weight load_weight(const Tensor& tensor, const WeightUse& use) = 0;

  /// The step may point to `operation`, which outlives it.
  virtual Step prepare(const Operation& operation) = 0;

  virtual std::unique_ptr<Queue> make_queue() = 0;
};

}  // namespace tenon
