#pragma once

// Runs on memory that the caller chooses, on the host or on the GPU.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tenon/session.h"

namespace tenon {

struct Location {
  DeviceKind device = DeviceKind::cpu;
  int device_id = 0;

  bool operator==(const Location&) const = default;
};

/// A row-major array of numbers, on the host or on a GPU. Copies of it share its elements.
class TENON_API DeviceTensor {
 public:
  /// Allocates one, and leaves its elements unset.
  DeviceTensor(ElementType type, Shape shape, Location location);
  /// Shares a host tensor's elements.
  DeviceTensor(const Tensor& tensor);

  /// Wraps memory without copying it. The memory must outlive the tensor, its copies and the runs
  /// that use it, unless `owner` keeps it alive. It throws if the driver does not know GPU memory.
  static DeviceTensor borrow(ElementType type, Shape shape, void* data, Location location,
                             std::shared_ptr<void> owner = {});

  ElementType type() const { return elements_.type(); }
  const Shape& shape() const { return elements_.shape(); }
  std::size_t byte_size() const { return elements_.byte_size(); }
  Location location() const { return location_; }
  void* data() const { return const_cast<void*>(elements_.data()); }

  /// Both wait for the copy. The source must have this tensor's type and shape.
  void copy_from(const DeviceTensor& source) const;
  Tensor to_host() const;

 private:
  friend class Binding;
  DeviceTensor(Tensor elements, Location location);

  /// Its data is not the host's to read if it is on a GPU.
  Tensor elements_;
  Location location_;
};

/// A session's inputs and outputs, tied to memory for any number of runs. It serves one thread at a
/// time.
///
/// An output may be bound to an input's memory. A key/value cache then grows in place; any other
/// such output is computed aside and copied, so the result is always that of separate memory.
class TENON_API Binding {
 public:
  explicit Binding(Session session) : session_(std::move(session)) {}

  void bind_input(const std::string& name, const DeviceTensor& tensor);
  /// Each run writes the output into `tensor`, which must have its type and shape.
  void bind_output(const std::string& name, const DeviceTensor& tensor);
  /// Each run allocates the output there.
  void bind_output(const std::string& name, Location location);
  void clear_inputs();
  void clear_outputs();

  /// Runs the model, and gives the outputs that are bound.
  void run(const RunOptions& options = {});
  /// Like run(), but it may return while the GPU still works. It does so if the session has a
  /// stream of the caller's, and nothing has to pass through the host.
  void start(const RunOptions& options = {});
  /// Waits for what the session has started, and throws any error that its kernels found.
  void synchronize() const;

  /// Those of the last run, in the order in which they were first bound.
  const std::vector<DeviceTensor>& outputs() const { return results_; }

 private:
  struct Output {
    size_t position;
    Location location;
    std::optional<DeviceTensor> memory;
  };

  void require_usable(const std::string& name, Location location) const;
  void add_output(const std::string& name, Location location, std::optional<DeviceTensor> memory);
  void launch(bool waits, const RunOptions& options);

  Session session_;
  NamedTensors inputs_;
  std::map<std::string, Location> input_locations_;
  std::vector<Output> outputs_;
  std::vector<DeviceTensor> results_;
};

/// Waits for all the work on a GPU, whoever started it.
TENON_API void synchronize_device(Location location);

}  // namespace tenon
