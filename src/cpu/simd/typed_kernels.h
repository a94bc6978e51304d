#pragma once

// Loops over elements as memory holds them, for the common types. No operand need be aligned.

#include <array>

#include "base/os/processor.h"
#include "cpu/device/block.h"
#include "primitives/program.h"

namespace tenon::cpu {

using LoopOperands = std::array<const void*, 3>;

/// output[i] = f(operands[0][i], ...). The output may be one of the operands.
using Loop = void (*)(const LoopOperands& operands, void* output, int64_t count);

/// Combines each of `rows` rows, which follow each other, into one element. `length` is not 0.
using Fold = void (*)(const void* input, int64_t rows, int64_t length, void* output);

/// Unsigned arithmetic wraps where signed overflow would be undefined.
template <typename T>
using RunningTotal =
    std::conditional_t<std::is_integral_v<T>,
                       std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>, double>;

/// Adds a row to its columns' running totals, and stores those as they were or as they become.
using ScanRow = void (*)(const void* input, void* totals, void* output, int64_t count,
                         bool is_exclusive);

/// The type in which `opcode` combines many elements.
inline ElementType total_type(Opcode opcode, ElementType type) {
  if (opcode == Opcode::minimum || opcode == Opcode::maximum) {
    return type;
  }
  if (type == ElementType::float32) {
    return opcode == Opcode::add ? type : ElementType::float64;
  }
  return is_float(type) ? type : ElementType::int64;
}

/// output += left x panel in float64, where the panel is [k_size, float64_panel_columns].
struct Float64Gemm {
  Block<const double> left;
  Block<const double> panel;
  Block<double> output;
  int64_t rows;
  int64_t k_size;
};

/// output = left x right + bias. The output is row-major, and the bias may be null.
struct NarrowGemm {
  Block<const void> left;
  /// [k_size, columns], or its transpose.
  Block<const void> right;
  const void* bias;
  void* output;
  int64_t rows;
  int64_t k_size;
  int64_t columns;
};
using NarrowLoop = void (*)(const NarrowGemm&);

struct NarrowKernels {
  /// Null for a type of fewer than 32 bits.
  NarrowLoop (*narrow_gemm_for)(ElementType, bool is_transposed);
};

/// A Ramp whose parameters are all numbers, without a gate.
struct Float64Ramp {
  double shift;
  double factor;
  double addend;
  double low;
  double high;
};

/// The first four give null where they have no loop.
struct TypedKernels {
  /// `type` is that of the last operand. Any byte but 0 is read as true, here and in a cast.
  Loop (*loop_for)(Opcode, ElementType type);
  Loop (*cast_for)(ElementType from, ElementType to);
  /// For add, multiply, minimum and maximum. The results have total_type().
  Fold (*fold_for)(Opcode, ElementType type);

  /// For add and multiply.
  ScanRow (*scan_row_for)(Opcode, ElementType type);
  void (*float64_ramp)(const Float64Ramp&, const void* input, void* output, int64_t count);
  /// Repeats one element of 1, 2, 4 or 8 bytes.
  void (*fill)(int64_t width, const void* element, void* output, int64_t count);
  /// The int64 numbers from `first` on.
  void (*count_up)(int64_t first, void* output, int64_t count);
};

struct Float64Kernels {
  /// For some of those that loop_for() lacks, which are worked out in float64. It too may give
  /// null.
  Loop (*float64_function_for)(Opcode, ElementType type);
  int64_t float64_panel_columns;
  void (*multiply_float64)(const Float64Gemm&);
};

TypedKernels typed_kernels(Isa isa);
NarrowKernels narrow_kernels(Isa isa);
Float64Kernels float64_kernels(Isa isa);

}  // namespace tenon::cpu
