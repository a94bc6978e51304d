#pragma once

// float16 and bfloat16, as their bits. Every rounding to them on the host is one of these, to the
// nearest value with ties to even. They have no branches, so that the compiler vectorises them.

#include <bit>
#include <cmath>
#include <cstdint>

namespace tenon {
namespace half_bits {

inline constexpr std::uint32_t sign = 0x8000'0000;
inline constexpr std::uint32_t infinity = 0x7f80'0000;
/// How many more mantissa bits float32 has than float16, and how much larger a bias.
inline constexpr int extra_bits = 13;
inline constexpr std::uint32_t extra_bias = (127 - 15) << 23;

constexpr std::uint32_t of(float value) {
  return std::bit_cast<std::uint32_t>(value);
}

constexpr std::uint32_t choose(bool condition, std::uint32_t if_true, std::uint32_t if_false) {
  const std::uint32_t mask = 0U - static_cast<std::uint32_t>(condition);
  return (if_true & mask) | (if_false & ~mask);
}

/// Drops the lowest `count` bits. A carry runs on into the exponent, just as it should.
constexpr std::uint32_t round_off(std::uint32_t bits, int count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1U)) >> count;
}

}  // namespace half_bits

inline float from_float16(std::uint16_t half) {
  using namespace half_bits;
  const int magnitude = half & 0x7fff;
  const std::uint32_t normal = (static_cast<std::uint32_t>(magnitude) << extra_bits) + extra_bias;
  const std::uint32_t subnormal = of(static_cast<float>(magnitude) * 0x1p-24F);
  const std::uint32_t finite = choose(magnitude < 0x400, subnormal, normal);
  return std::bit_cast<float>(((std::uint32_t{half} << 16) & sign) |
                              choose(magnitude < 0x7c00, finite, normal | infinity));
}

inline std::uint16_t to_float16(float value) {
  using namespace half_bits;
  const std::uint32_t magnitude = of(value) & ~sign;
  const std::uint32_t normal = round_off(magnitude - extra_bias, extra_bits);
  // Next to 0.5, floats are as far apart as float16's subnormals, so the sum does the rounding.
  const std::uint32_t subnormal = of(std::bit_cast<float>(magnitude) + 0.5F) - of(0.5F);
  const std::uint32_t finite = choose(magnitude < of(0x1p-14F), subnormal, normal);
  const std::uint32_t beyond = choose(magnitude > infinity, 0x7e00, 0x7c00);
  return static_cast<std::uint16_t>((of(value) & sign) >> 16 |
                                    choose(magnitude < of(0x1p16F), finite, beyond));
}

inline float from_bfloat16(std::uint16_t half) {
  return std::bit_cast<float>(std::uint32_t{half} << 16);
}

inline std::uint16_t to_bfloat16(float value) {
  using namespace half_bits;
  const bool is_nan = (of(value) & ~sign) > infinity;
  return static_cast<std::uint16_t>(
      choose(is_nan, of(value) >> 16 | 0x40, round_off(of(value), 16)));
}

/// A float32 that rounds to a half type as `value` itself would: it is cut towards 0, and its last
/// bit is set if anything was lost.
inline float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  const std::uint32_t cut = half_bits::of(nearest) - (std::abs(nearest) > std::abs(value) ? 1 : 0);
  return std::bit_cast<float>(cut | (nearest < value || nearest > value ? 1 : 0));
}

}  // namespace tenon
