#pragma once

// Element types, conversions, and a function for each opcode that C++ lacks. A module is
// compiled for one element type, which the macro ELEMENT names as the host does: float32, int64 and
// so on.

#include "cuda/tiles/narrow.cuh"
#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

struct float16 {
  unsigned short bits;
};
struct bfloat16 {
  unsigned short bits;
};
/// Any byte but 0 is true.
struct boolean {
  unsigned char byte;
};
using float32 = float;
using float64 = double;
using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;

template <typename A, typename B>
constexpr bool same = false;
template <typename A>
constexpr bool same<A, A> = true;
template <typename T>
constexpr bool is_real = same<T, float32> || same<T, float64>;

__device__ inline float infinity() {
  return __int_as_float(0x7f800000);
}

/// The value in a type that arithmetic works on.
template <typename T>
__device__ auto widen(T value) {
  if constexpr (is_narrow_float<T> || is_narrow_integer<T>) {
    return value.value();
  } else {
    return value;
  }
}
__device__ inline float widen(float16 value) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
}
__device__ inline float widen(bfloat16 value) {
  return __uint_as_float(static_cast<unsigned>(value.bits) << 16);
}
#if __CUDA_ARCH__ >= 890
__device__ inline float widen(float8e4m3fn value) {
  unsigned halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<uint16>(value.byte)));
  return widen(float16{static_cast<uint16>(halves)});
}

/// Two codes of float8e4m3fn. What is out of range saturates.
__device__ inline uint16 saturated_float8s(float low, float high) {
  uint16 codes;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
  return codes;
}
#endif
__device__ inline uint8 widen(boolean value) {
  return value.byte != 0;
}

/// As on the CPU: floats round to nearest, and become integers by way of a saturated int64.
template <typename To, typename From>
__device__ To convert(From stored) {
  const auto value = widen(stored);
  constexpr bool from_real = is_real<decltype(widen(stored))>;
  if constexpr (same<To, float16>) {
    float16 result;
    if constexpr (same<From, float64>) {
      asm("cvt.rn.f16.f64 %0, %1;" : "=h"(result.bits) : "d"(value));
    } else {
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(static_cast<float>(value)));
    }
    return result;
  } else if constexpr (same<To, bfloat16>) {
#if __CUDA_ARCH__ >= 800
    unsigned short rounded;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded) : "f"(static_cast<float>(value)));
#else
    const unsigned bits = __float_as_uint(static_cast<float>(value));
    const unsigned rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
    return {static_cast<unsigned short>(value != value ? 0x7fc0 : rounded)};
#if __CUDA_ARCH__ >= 890
  } else if constexpr (same<To, float8e4m3fn> && same<decltype(widen(stored)), float>) {
    // Past this it would round to the code of NaN.
    constexpr float largest = 464;
    const unsigned nan = __float_as_uint(value) >> 24 | 0x7f;
    return {static_cast<uint8>(fabsf(value) <= largest ? saturated_float8s(value, 0) : nan)};
#endif
  } else if constexpr (is_narrow_float<To>) {
    return To::nearest(static_cast<double>(value));
  } else if constexpr (is_narrow_integer<To>) {
    const int64 whole = convert<int64>(value);
    const To wrapped = To::wrapped(whole);
    return from_real && wrapped.value() != whole ? To() : wrapped;
  } else if constexpr (same<To, boolean>) {
    return {value != 0};
  } else if constexpr (from_real && same<To, uint64>) {
    return value != value ? 0 : __double2ull_rz(value);
  } else if constexpr (from_real && !is_real<To>) {
    return static_cast<To>(value != value ? 0 : __double2ll_rz(value));
  } else {
    return static_cast<To>(value);
  }
}

// Integer arithmetic is done unsigned, where overflow wraps.
template <typename T>
__device__ auto wrapping(T value) {
  if constexpr (is_real<T>) {
    return value;
  } else {
    return static_cast<uint64>(value);
  }
}

template <typename T>
__device__ T op_negate(T x) {
  return -wrapping(x);
}
template <typename T>
__device__ T op_abs(T x) {
  if constexpr (is_real<T>) {
    return fabs(x);
  } else {
    return x > 0 ? x : op_negate(x);
  }
}
template <typename T>
__device__ T op_round(T x) {
  return rint(x);
}
template <typename T>
__device__ T op_sigmoid(T x) {
  // exp(-x) would overflow while the result is still a denormal number.
  const T decay = exp(-fabs(x));
  return (x < 0 ? decay : 1) / (1 + decay);
}
template <typename T>
__device__ T op_silu(T x) {
  return x * op_sigmoid(x);
}
template <typename T>
__device__ T op_gelu(T x) {
  return T(0.5) * x * erfc(x * T(-0.70710678118654752));
}
template <typename T>
__device__ T op_gelu_tanh(T x) {
  // (1 + tanh(y)) / 2 is sigmoid(2y), and the factor is 2 sqrt(2 / pi).
  return x * op_sigmoid(T(1.5957691216057308) * (x + T(0.044715) * x * x * x));
}

template <typename T>
__device__ T op_add(T left, T right) {
  return wrapping(left) + wrapping(right);
}
template <typename T>
__device__ T op_subtract(T left, T right) {
  return wrapping(left) - wrapping(right);
}
template <typename T>
__device__ T op_multiply(T left, T right) {
  return wrapping(left) * wrapping(right);
}
template <typename T>
__device__ T op_divide(T left, T right) {
  if constexpr (!is_real<T>) {
    if (right == 0) {
      return 0;
    }
    if (T(-1) < T(1) && right == T(-1)) {
      return op_negate(left);
    }
  }
  return left / right;
}
template <typename T>
__device__ T op_power(T base, T exponent) {
  if constexpr (is_real<T>) {
    return pow(base, exponent);
  } else {
    if (exponent < T(1) && exponent != 0 && op_abs(base) != 1) {
      return 0;
    }
    uint64 result = 1;
    uint64 square = base;
    for (uint64 bits = exponent; bits != 0; bits /= 2) {
      result *= bits % 2 == 1 ? square : 1;
      square *= square;
    }
    return result;
  }
}
template <typename T>
__device__ T op_minimum(T left, T right) {
#if __CUDA_ARCH__ >= 800
  if constexpr (same<T, float32>) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(left) : "f"(right));
    return left;
  }
#endif
  return left < right || left != left ? left : right;
}
template <typename T>
__device__ T op_maximum(T left, T right) {
#if __CUDA_ARCH__ >= 800
  if constexpr (same<T, float32>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(left) : "f"(right));
    return left;
  }
#endif
  return left > right || left != left ? left : right;
}
template <typename T>
__device__ T op_remainder(T left, T right) {
  if constexpr (is_real<T>) {
    return fmod(left, right);
  } else {
    return right == 0 || (T(-1) < T(1) && right == T(-1)) ? 0 : left % right;
  }
}
template <typename T>
__device__ T op_shift_left(T bits, T count) {
  return wrapping(count) < 64 ? wrapping(bits) << count : 0;
}
template <typename T>
__device__ T op_shift_right(T bits, T count) {
  const T fill = bits < T(1) && bits != 0 ? T(-1) : T(0);
  return wrapping(count) < 8 * sizeof(T) ? bits >> count : fill;
}
template <typename T>
__device__ T op_select(uint8 condition, T if_true, T if_false) {
  return condition != 0 ? if_true : if_false;
}

template <typename T>
__device__ T activate(Activation activation, T x) {
  if constexpr (is_real<T>) {
    switch (activation) {
      case Activation::tanh:
        return tanh(x);
      case Activation::erf:
        return erf(x);
      case Activation::sigmoid:
        return op_sigmoid(x);
      case Activation::silu:
        return op_silu(x);
      case Activation::gelu:
        return op_gelu(x);
      case Activation::gelu_tanh:
        return op_gelu_tanh(x);
      case Activation::none:
        break;
    }
  }
  return x;
}

template <typename T>
__device__ T clamp_and_activate(const EpilogueArguments& epilogue, T sum) {
  return activate(epilogue.activation,
                  op_minimum<T>(op_maximum<T>(sum, epilogue.low), epilogue.high));
}

#ifdef ELEMENT
using Element = ELEMENT;
/// What Element is computed in: float32 for the half types.
using Number = decltype(widen(Element()));

__device__ inline Number read(const void* memory, Index offset) {
  return widen(static_cast<const Element*>(memory)[offset]);
}

template <typename T>
__device__ void write(void* memory, Index offset, T value) {
  static_cast<Element*>(memory)[offset] = convert<Element>(value);
}

/// The smallest and largest value of Element, with the infinities for floats.
__device__ inline Number highest() {
  if constexpr (is_real<Number>) {
    return infinity();
  } else if constexpr (same<Element, boolean>) {
    return 1;
  } else {
    const int sign_bits = Number(-1) < Number(1) ? 1 : 0;
    return static_cast<Number>(~uint64(0) >> (64 - 8 * sizeof(Number) + sign_bits));
  }
}
__device__ inline Number lowest() {
  if (is_real<Number>) {
    return op_negate(highest());
  }
  return Number(-1) < Number(1) ? op_subtract(op_negate(highest()), Number(1)) : 0;
}
#endif

}  // namespace tenon::cuda
