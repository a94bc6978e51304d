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

/// True if the two share a byte. The host and the GPUs have one address space.
inline bool overlap(const Tensor& left, const Tensor& right) {
  const auto left_start = reinterpret_cast<std::uintptr_t>(left.data());
  const auto right_start = reinterpret_cast<std::uintptr_t>(right.data());
  return std::max(left_start, right_start) <
         std::min(left_start + left.byte_size(), right_start + right.byte_size());
}

}  // namespace tenon
