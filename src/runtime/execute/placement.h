#pragma once

// Where a bound run's inputs are, and where its outputs go. Inside the engine a Tensor may point to
// the device's memory; these say when.

#include <optional>
#include <vector>

#include "tenon/tensor.h"

namespace tenon {

struct Placement {
  struct Output {
    bool is_wanted = false;
    bool is_on_device = false;
    /// The caller's memory for it, if any.
    std::optional<Tensor> memory{};
    /// Set by the run if its result is there, or on the device as wanted. Otherwise the result is
    /// a tensor of its own on the host.
    bool is_in_place = false;
  };

  /// One for each of the graph's inputs and outputs.
  std::vector<bool> input_is_on_device;
  std::vector<Output> outputs;
  bool waits = true;
};

/// The bytes of a tensor. The host and the GPUs have one address space.
struct ByteRange {
  std::uintptr_t start = 0;
  std::uintptr_t end = 0;

  ByteRange() = default;
  explicit ByteRange(const Tensor& tensor)
      : start(reinterpret_cast<std::uintptr_t>(tensor.data())), end(start + tensor.byte_size()) {}

  bool overlaps(const ByteRange& other) const {
    return std::max(start, other.start) < std::min(end, other.end);
  }
};

}  // namespace tenon
