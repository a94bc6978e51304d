#include "base/numeric/narrow_float.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tenon {
namespace {

using enum ElementType;

struct Format {
  int mantissa_bits = 0;
  int bias = 0;
  int sign_bit = 0;
  /// The codes of the largest finite value, of what lies beyond it, and of NaN.
  int largest = 0;
  int overflow = 0;
  int nan = 0;

  /// The "fnuz" types have one NaN, in the place of negative zero.
  bool has_negative_zero() const { return nan != sign_bit; }
};

Format format_of(ElementType type) {
  switch (type) {
    case float8e4m3fn:
      return {3, 7, 0x80, 0x7e, 0x7f, 0x7f};
    case float8e4m3fnuz:
      return {3, 8, 0x80, 0x7f, 0x80, 0x80};
    case float8e5m2:
      return {2, 15, 0x80, 0x7b, 0x7c, 0x7e};
    case float8e5m2fnuz:
      return {2, 16, 0x80, 0x7f, 0x80, 0x80};
    case float6e2m3:
      return {3, 1, 0x20, 0x1f, 0x1f, 0};
    case float6e3m2:
      return {2, 3, 0x20, 0x1f, 0x1f, 0};
    default:
      return {1, 1, 0x8, 0x7, 0x7, 0};
  }
}

// float8e8m0 is an exponent alone, with no sign and no zero.
constexpr int exponent_bias = 127;
constexpr int exponent_nan = 0xff;

int encode_exponent(double value) {
  if (value <= 0 || !std::isfinite(value)) {
    return exponent_nan;
  }
  const int below = std::ilogb(value);
  const int code = below + exponent_bias + (value >= std::ldexp(1.5, below) ? 1 : 0);
  return code < 0 ? exponent_nan : std::min(code, exponent_nan);
}

float decode(int byte, ElementType type) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  if (type == float8e8m0) {
    return byte == exponent_nan ? nan : std::ldexp(1.0F, byte - exponent_bias);
  }
  const Format format = format_of(type);
  if (!format.has_negative_zero() && byte == format.nan) {
    return nan;
  }
  const int code = byte & (format.sign_bit - 1);
  const int field = std::max(code >> format.mantissa_bits, 1);
  const auto steps = static_cast<float>(code - ((field - 1) << format.mantissa_bits));
  float magnitude = std::ldexp(steps, field - format.bias - format.mantissa_bits);
  if (code > format.largest) {
    const bool is_infinite = code == format.overflow && code != format.nan;
    magnitude = is_infinite ? std::numeric_limits<float>::infinity() : nan;
  }
  return (byte & format.sign_bit) != 0 ? -magnitude : magnitude;
}

int encode_magnitude(double magnitude, const Format& format) {
  if (!std::isfinite(magnitude)) {
    return std::isnan(magnitude) ? format.nan : format.overflow;
  }
  const int exponent =
      std::max(magnitude == 0 ? -format.bias : std::ilogb(magnitude), 1 - format.bias);
  // `steps` includes the hidden bit, so adding it carries into the exponent just as it should.
  const double steps = std::nearbyint(std::ldexp(magnitude, format.mantissa_bits - exponent));
  const int code = ((exponent + format.bias - 1) << format.mantissa_bits) + static_cast<int>(steps);
  return code > format.largest ? format.overflow : code;
}

}  // namespace

const std::array<float, 256>& narrow_float_values(ElementType type) {
  constexpr auto first = static_cast<int>(float8e4m3fn);
  constexpr auto last = static_cast<int>(float6e3m2);
  static const auto tables = [] {
    std::array<std::array<float, 256>, last - first + 1> result{};
    for (int number = first; number <= last; ++number) {
      for (int byte = 0; byte < 256; ++byte) {
        result[number - first][byte] = decode(byte, static_cast<ElementType>(number));
      }
    }
    return result;
  }();
  return tables[static_cast<int>(type) - first];
}

std::uint8_t encode_narrow_float(double value, ElementType type) {
  if (type == float8e8m0) {
    return static_cast<std::uint8_t>(encode_exponent(value));
  }
  const Format format = format_of(type);
  const int code = encode_magnitude(std::abs(value), format);
  const bool is_negative = std::signbit(value) && (code != 0 || format.has_negative_zero());
  return static_cast<std::uint8_t>(is_negative ? code | format.sign_bit : code);
}

double largest_narrow_float(ElementType type) {
  return narrow_float_values(type)[type == float8e8m0 ? exponent_nan - 1 : format_of(type).largest];
}

}  // namespace tenon
