#pragma once

// An element-wise program that shares another primitive's kernel.

#include "cuda/elementwise/map_parameters.h"
#include "cuda/jit/program_source.h"

namespace tenon::cuda {

/// Whether it is an element-wise program that is small enough to share a kernel.
bool can_join(const Link& link);

/// The source of a JoinedProgram (see formula.cuh) with this name, which is a kernel's argument. A
/// `linked` input is not loaded, and is a second argument of its at() instead.
std::string program_struct(const Program& program, std::string_view name,
                           std::optional<size_t> linked = std::nullopt);

/// Whether an Elementwise operation has rows of whole `lanes`, and each of its inputs is either
/// row-major or the same in every row.
bool runs_down_columns(const Operation& operation, int64_t lanes);

/// The struct for such a one, whose threads each stay in their columns. This source does depend on
/// the layouts.
std::string column_program_struct(const Operation& operation, std::string_view name);

/// The kernel's has only as many inputs as it loads.
using ProgramOperands = JoinedOperands<max_program_loads>;

/// An Elementwise operation, ready to give its operands to a kernel.
class ProgramCall {
 public:
  explicit ProgramCall(const Operation& operation, std::optional<size_t> linked = std::nullopt);

  /// Whether `lanes` elements, from any multiple of that on, lie along the last axis.
  bool has_whole_lanes(int64_t lanes) const;
  void bind(Addresses addresses, ProgramOperands& operands) const;

 private:
  Extents extents_;
  std::vector<std::uint64_t> constants_;
  /// Each with the number of its input.
  std::vector<std::pair<size_t, Strided>> loads_;
};

}  // namespace tenon::cuda
