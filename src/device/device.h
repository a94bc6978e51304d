#pragma once

// The interface of a back end.

#include "base/memory/memory.h"
#include "device/region.h"
#include "primitives/capabilities.h"
#include "tenon/session.h"

namespace tenon {

/// A constant in a device's memory.
struct Weight {
  Memory memory;
  /// See Layout::packing.
  int packing = 0;
  int64_t bytes = 0;
};

/// A device, as one model uses it. Every method is safe from many threads at once.
class Device {
 public:
  /// `host` runs the operations that this one does not support.
  Device(DeviceKind kind, const Capabilities& capabilities, std::unique_ptr<Device> host = nullptr)
      : kind_(kind), capabilities_(capabilities), host_(std::move(host)) {}
  virtual ~Device() = default;

  DeviceKind kind() const { return kind_; }
  const Capabilities& capabilities() const { return capabilities_; }
  bool shares_host_memory() const { return capabilities_.shares_host_memory; }
  virtual bool supports(const Operation& /*operation*/) const { return true; }

  /// The result's get() is the `buffer` of an Address.
  virtual Memory allocate(int64_t bytes) = 0;
  /// Frees the blocks that it keeps for later calls of allocate().
  virtual void free_kept_memory() {}
  /// Whether steps can work in this buffer of the caller's, or need a copy of it.
  virtual bool can_use_in_place(const void* /*buffer*/) const { return true; }
  /// Copies or packs a constant, whose elements need not be aligned. It keeps no pointer to them.
  virtual Weight load_weight(const Tensor& tensor, const WeightUse& use) = 0;

  /// Whether it runs an operation as well with these layouts, and any program in its epilogue,
  /// which its contract may not allow.
  virtual bool takes_strides(const Operation& /*operation*/) const { return false; }

  /// Adds steps for all of a region. They may point to its operations, which outlive them. By
  /// default each operation is a step.
  virtual void prepare_region(const Region& region, Schedule& schedule);
  /// For an operation that it supports.
  virtual Step prepare(const Operation& operation) = 0;
  /// For all the steps that have been prepared.
  virtual void load_kernels() {}

  virtual std::unique_ptr<Queue> make_queue() = 0;

 protected:
  void add_own_step(const Operation& operation, Schedule& schedule);

 private:
  DeviceKind kind_;
  Capabilities capabilities_;
  std::unique_ptr<Device> host_;
};

/// What a device can do at best, in a second.
struct Roofline {
  double bytes = 0;
  /// With a multiplication and an addition as two: of its matrix units in a half type, and of its
  /// plain ones in float32.
  double half_flops = 0;
  double float_flops = 0;
};

/// A kind of device with memory of its own, outside any model. `id` says which of that kind. Each
/// function throws if that one cannot be used, and says why.
struct Backend {
  /// What holds for every device of the kind, so that it can be asked without one.
  Capabilities capabilities;
  std::unique_ptr<Device> (*open)(const SessionOptions& options, std::unique_ptr<Device> host);
  std::string (*describe)(int id);

  Memory (*allocate)(int id, int64_t bytes);
  /// Throws unless all the bytes lie in memory that the device can reach.
  void (*require_memory)(int id, const void* buffer, int64_t bytes);
  /// Between the host and any devices of the kind, after the caller's own work. It waits.
  void (*copy)(int id, Address source, Address target, int64_t bytes);
  void (*synchronize)(int id);
  Roofline (*roofline)(int id);
};

}  // namespace tenon
