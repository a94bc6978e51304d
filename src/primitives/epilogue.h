#pragma once

#include <limits>
#include <memory>
#include <optional>

#include "primitives/program.h"

namespace tenon {

/// What a matmul or convolution does to a sum before it stores it:
/// function(clamp(sum + bias + residual, low, high)).
struct Epilogue {
  /// The inputs of MatMul and Convolution. The bias is row-major with one value for each column,
  /// and the residual is laid out like the output. Either may be left out.
  static constexpr size_t bias = 2;
  static constexpr size_t residual = 3;
  static constexpr size_t vectors = 4;

  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  /// One of the opcodes from `tanh` to `gelu_tanh`.
  std::optional<Opcode> function{};
  /// In place of both, where Device::takes_strides() has allowed it: a program whose result has the
  /// output's type. Its input 0 is the sum, rounded to that type. Input 1 is the residual, which is
  /// then not added. The others are the operation's inputs from `vectors` on, each with one value
  /// for each column.
  std::shared_ptr<const Program> program{};

  bool clamps() const { return low != Epilogue().low || high != Epilogue().high; }
  bool has_activation() const { return clamps() || function || program; }
  /// The bounds and the function, applied to `term`.
  Term activate(Term term) const;
};

}  // namespace tenon
