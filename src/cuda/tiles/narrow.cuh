#pragma once

// The floats of 8 bits and fewer, and the integers of 4 and 2. Each takes a byte, and converts as
// on the CPU.

namespace tenon::cuda {

/// The last three parameters are codes: the largest finite value, what lies beyond it, and NaN.
template <int MantissaBits, int Bias, int SignBit, int Largest, int Overflow, int Nan>
struct NarrowFloat {
  static constexpr bool has_negative_zero = Nan != SignBit;
  unsigned char byte;

  __device__ float value() const {
    const int code = byte & (SignBit - 1);
    const int field = max(code >> MantissaBits, 1);
    const int steps = code - ((field - 1) << MantissaBits);
    float magnitude = ldexpf(static_cast<float>(steps), field - Bias - MantissaBits);
    if (code > Largest || (!has_negative_zero && byte == Nan)) {
      magnitude = __int_as_float(code == Overflow && code != Nan ? 0x7f800000 : 0x7fc00000);
    }
    return (byte & SignBit) != 0 ? -magnitude : magnitude;
  }

  __device__ static NarrowFloat nearest(double value) {
    const double magnitude = fabs(value);
    int code = value != value ? Nan : Overflow;
    if (isfinite(value)) {
      const int exponent = max(ilogb(magnitude), 1 - Bias);
      const int steps = static_cast<int>(rint(ldexp(magnitude, MantissaBits - exponent)));
      code = ((exponent + Bias - 1) << MantissaBits) + steps;
      code = code > Largest ? Overflow : code;
    }
    const bool is_negative = signbit(value) && (code != 0 || has_negative_zero);
    return {static_cast<unsigned char>(is_negative ? code | SignBit : code)};
  }
};

using float8e4m3fn = NarrowFloat<3, 7, 0x80, 0x7e, 0x7f, 0x7f>;
using float8e4m3fnuz = NarrowFloat<3, 8, 0x80, 0x7f, 0x80, 0x80>;
using float8e5m2 = NarrowFloat<2, 15, 0x80, 0x7b, 0x7c, 0x7e>;
using float8e5m2fnuz = NarrowFloat<2, 16, 0x80, 0x7f, 0x80, 0x80>;
using float6e2m3 = NarrowFloat<3, 1, 0x20, 0x1f, 0x1f, 0>;
using float6e3m2 = NarrowFloat<2, 3, 0x20, 0x1f, 0x1f, 0>;
using float4e2m1 = NarrowFloat<1, 1, 0x8, 0x7, 0x7, 0>;

/// An exponent alone.
struct float8e8m0 {
  unsigned char byte;

  __device__ float value() const {
    return byte == 0xff ? __int_as_float(0x7fc00000) : ldexpf(1, byte - 127);
  }

  __device__ static float8e8m0 nearest(double value) {
    if (value <= 0 || !isfinite(value)) {
      return {0xff};
    }
    const int below = ilogb(value);
    const int code = below + 127 + (value >= ldexp(1.5, below) ? 1 : 0);
    return {static_cast<unsigned char>(code < 0 ? 0xff : min(code, 0xff))};
  }
};

/// `Wide` is the 8-bit integer of the same signedness.
template <int Bits, typename Wide>
struct NarrowInteger {
  unsigned char byte;

  __device__ Wide value() const { return static_cast<Wide>(byte << (8 - Bits)) >> (8 - Bits); }

  __device__ static NarrowInteger wrapped(long long value) {
    return {static_cast<unsigned char>(value & ((1 << Bits) - 1))};
  }
};

// CUDA has vectors named int4, uint4, int2 and uint2.
using narrow_int4 = NarrowInteger<4, signed char>;
using narrow_uint4 = NarrowInteger<4, unsigned char>;
using narrow_int2 = NarrowInteger<2, signed char>;
using narrow_uint2 = NarrowInteger<2, unsigned char>;

template <typename T>
constexpr bool is_narrow_float = false;
template <int... Format>
constexpr bool is_narrow_float<NarrowFloat<Format...>> = true;
template <>
constexpr bool is_narrow_float<float8e8m0> = true;

template <typename T>
constexpr bool is_narrow_integer = false;
template <int Bits, typename Wide>
constexpr bool is_narrow_integer<NarrowInteger<Bits, Wide>> = true;

}  // namespace tenon::cuda
