#pragma once

#include "primitives/epilogue.h"
#include "primitives/window_axis.h"

namespace tenon {

/// Of float8e4m3fn.
inline constexpr double largest_float8 = 448;

/// An int8, uint8 or float8e4m3fn value stands for (q - zero) * scale. A float8 has the zero 0, and
/// saturates.
struct Quantization {
  ElementType type = ElementType::undefined;
  float scale = 1;
  int zero = 0;

  /// Of an integer type.
  int lowest() const { return type == ElementType::int8 ? -128 : 0; }
  int highest() const { return lowest() + 255; }
  bool operator==(const Quantization&) const = default;
};

/// A Convolution of 8-bit values. With an empty window it is a matmul, of [rows, K] by the
/// transpose of [columns, K]. The first input is int8 or uint8, and the weights are int8.
///
/// The sums of (q - zero) * (weight - its zero), plus the sum bias, are exact in int32, and
/// padding adds nothing. An int32 output takes them as they are. For any other, in float32:
///
///     y = sum * scale + bias;  y = rounding(y);  y = activation(y + residual);  output(y)
///
/// A residual or an output that is not quantised is float32. Capabilities says whether it may be of
/// a half type, and whether both operands and the output may be float8e4m3fn. Such operands have no
/// zeros and no sum bias, and each 128 of their products are summed to 14 bits.
struct QuantizedGemm {
  /// After those of Epilogue, and all optional. `input_zero_point` is one quantised value. The
  /// others are row-major, with one value for each filter: int32, int32 and float32.
  static constexpr size_t input_zero_point = 4;
  static constexpr size_t weight_zeros = 5;
  static constexpr size_t sum_bias = 6;
  static constexpr size_t scales = 7;
  static constexpr size_t input_count = 8;

  /// To quantised values and back, as a graph does between a quantised convolution and a sum.
  struct Rounding {
    Quantization to;
    Quantization from;
  };

  Window window{};
  int64_t groups = 1;
  Epilogue epilogue{};
  std::optional<Rounding> rounding{};
  /// Each is absent for an operand that is not quantised.
  std::optional<Quantization> residual{};
  std::optional<Quantization> output{};
};

}  // namespace tenon
