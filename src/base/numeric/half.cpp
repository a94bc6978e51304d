#include "base/numeric/half.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace tenon {
namespace {

constexpr int sign_bit = 0x8000;

int exponent_bias(HalfFormat format) {
  return (1 << (format.exponent_bits - 1)) - 1;
}

int infinity_bits(HalfFormat format) {
  return ((1 << format.exponent_bits) - 1) << format.mantissa_bits;
}

int encode_magnitude(double magnitude, HalfFormat format) {
  const int infinity = infinity_bits(format);
  if (std::isnan(magnitude)) {
    return infinity | (1 << (format.mantissa_bits - 1));
  }
  const int bias = exponent_bias(format);
  const int exponent = magnitude == 0 ? 1 - bias : std::max(std::ilogb(magnitude), 1 - bias);
  if (exponent > bias) {
    return infinity;
  }
  // `steps` includes the hidden bit, so adding it carries into the exponent just as it should.
  const double steps = std::nearbyint(std::ldexp(magnitude, format.mantissa_bits - exponent));
  return ((exponent + bias - 1) << format.mantissa_bits) + static_cast<int>(steps);
}

double decode_magnitude(int bits, HalfFormat format) {
  if (bits > infinity_bits(format)) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  if (bits == infinity_bits(format)) {
    return std::numeric_limits<double>::infinity();
  }
  const int field = std::max(bits >> format.mantissa_bits, 1);
  const int steps = bits - ((field - 1) << format.mantissa_bits);
  // A power of two made from its bits, which is many times faster than ldexp().
  const std::uint64_t exponent = 1023 + field - exponent_bias(format) - format.mantissa_bits;
  return steps * std::bit_cast<double>(exponent << 52);
}

}  // namespace

double decode_half(std::uint16_t bits, HalfFormat format) {
  const double magnitude = decode_magnitude(bits & ~sign_bit, format);
  return (bits & sign_bit) != 0 ? -magnitude : magnitude;
}

std::uint16_t encode_half(double value, HalfFormat format) {
  const int sign = std::signbit(value) ? sign_bit : 0;
  return static_cast<std::uint16_t>(sign | encode_magnitude(std::abs(value), format));
}

}  // namespace tenon
