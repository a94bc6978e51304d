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

/// The first three give null where they have no loop.
struct TypedKernels {
  /// `type` is that of the last operand. Any byte but 0 is read as true, here and in a cast.
  Loop (*loop_for)(Opcode, ElementType type);
  Loop (*cast_for)(ElementType from, ElementType to);
  /// For add, multiply, minimum and maximum. The results have total_type().
  Fold (*fold_for)(Opcode, ElementType type);

  /// Repeats one element of 1, 2, 4 or 8 bytes.
  void (*fill)(int64_t width, const void* element, void* output, int64_t count);
  /// The int64 numbers from `first` on.
  void (*count_up)(int64_t first, void* output, int64_t count);
};

struct Float64Kernels {
  /// For some of those that loop_for() lacks. It too may give null.
  Loop (*float64_function_for)(Opcode);
  int64_t float64_panel_columns;
  void (*multiply_float64)(const Float64Gemm&);
};

TypedKernels typed_kernels(Isa isa);
Float64Kernels float64_kernels(Isa isa);

}  // namespace tenon::cpu
