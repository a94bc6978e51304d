#pragma once

// Element-wise programs become CUDA source, one line an instruction. The source depends on the
// program alone, and not on its constants, so a new shape compiles nothing.

#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// A kernel's arguments may take 4 KB.
inline constexpr size_t max_program_loads = 36;

/// A program's formula: what it loads, and its arithmetic. formula.cuh describes the struct.
struct Formula {
  /// A `linked` input is not loaded, and the kernel fills it in.
  explicit Formula(const Program& program, std::optional<size_t> linked = std::nullopt);

  /// The struct's body.
  std::string text;
  /// For each load, which input it is.
  std::vector<size_t> loads;
  /// The bits of the constants that are arguments.
  std::vector<std::uint64_t> constants;
  /// How many elements a thread takes at a time.
  int lanes;

  /// A bit for each load that is the same in every row, if the kernel is to know that.
  std::uint64_t held = 0;

  std::string source(std::string_view name) const;
};

/// The start of a module that includes activation.cuh.
std::string activation_source(ElementType type, const Epilogue& epilogue);

}  // namespace tenon::cuda
