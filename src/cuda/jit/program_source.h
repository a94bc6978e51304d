#pragma once

// Element-wise programs become CUDA source, one line an instruction. The source depends on the
// program alone, and not on its constants, so a new shape compiles nothing.

#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// A kernel's arguments may take 4 KB.
inline constexpr size_t max_program_loads = 36;
inline constexpr size_t max_program_constants = 10;
/// A program that is joined to another kernel shares those 4 KB with it.
inline constexpr size_t most_joined_loads = 8;

/// The source of a struct with this name, which is a kernel's argument. Its at<Count>(position)
/// gives that many results. A `linked` input is not loaded, and is a second argument instead.
std::string program_struct(const Program& program, std::string_view name,
                           std::optional<size_t> linked = std::nullopt);

/// Whether an Elementwise operation has rows of whole `lanes`, and each of its inputs is either
/// row-major or the same in every row.
bool runs_down_columns(const Operation& operation, int64_t lanes);

/// The struct for such a one, whose threads each stay in their columns. hold<Count>(column) loads
/// what all rows share, fetch(row, position) adds the rest, and compute(row, position) gives the
/// results. This source does depend on the layouts.
std::string column_program_struct(const Operation& operation, std::string_view name);

/// The host's side of either struct. The kernel's has only as many inputs as it loads.
struct ProgramOperands {
  Extents extents;
  void* output;
  std::array<std::uint64_t, max_program_constants> constants;
  std::array<Strided, max_program_loads> inputs;
};

static_assert(sizeof(ProgramOperands) <= 4096);

/// An Elementwise operation, ready to give its operands to a kernel.
class ProgramCall {
 public:
  explicit ProgramCall(const Operation& operation, std::optional<size_t> linked = std::nullopt);

  /// Whether `lanes` elements, from any multiple of that on, lie along the last axis.
  bool has_whole_lanes(int64_t lanes) const;
  void bind(Addresses addresses, ProgramOperands& operands) const;

 private:
  Extents extents_;
  std::array<std::uint64_t, max_program_constants> constants_{};
  /// Each with the number of its input.
  std::vector<std::pair<size_t, Strided>> loads_;
};

}  // namespace tenon::cuda
