#pragma once

#include <cstdint>

namespace tenon {

/// A 16-bit binary floating-point format with infinities, NaNs and subnormals.
struct HalfFormat {
  int exponent_bits;
  int mantissa_bits;
};

inline constexpr HalfFormat float16_format{5, 10};
inline constexpr HalfFormat bfloat16_format{8, 7};

double decode_half(std::uint16_t bits, HalfFormat format);

/// Rounds to the nearest value of the format, ties to even.
std::uint16_t encode_half(double value, HalfFormat format);

}  // namespace tenon
