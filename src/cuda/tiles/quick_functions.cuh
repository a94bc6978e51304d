#pragma once

// Activations by the hardware's approximations, which are good to 20 bits. They serve where the
// operands or the result have 11 bits at most.

#include "cuda/tiles/arithmetic.cuh"

namespace tenon::cuda {

__device__ inline float quick_sigmoid(float x) {
  // Both sides are scaled down, so that the power overflows only where the result is 0.
  constexpr float one = 0x1p-24F;
  return __fdividef(one, one + fast_exp2(x * -1.44269504F - 24));
}

/// max(x, 0) - |x| * Phi(-|x|), with a polynomial for the logarithm of Phi. It is within 4e-7.
__device__ inline float quick_gelu(float x) {
  const float size = fminf(fabsf(x), 13);
  float power = -1.3869718e-06F;
  power = power * size + 5.315603e-05F;
  power = power * size - 0.00086974239F;
  power = power * size + 0.0082990915F;
  power = power * size - 0.053610216F;
  power = power * size - 0.45872741F;
  power = power * size - 1.1511816F;
  power = power * size - 0.99999809F;
  return op_maximum(x, 0.0F) - size * fast_exp2(power);
}

__device__ inline float quick_silu(float x) {
  return x * quick_sigmoid(x);
}

__device__ inline float quick_gelu_tanh(float x) {
  return x * quick_sigmoid(x * (1.59576912F + 0.0713548163F * x * x));
}

template <Activation Function>
__device__ __forceinline__ float quick_activate(float x) {
  if constexpr (Function == Activation::sigmoid) {
    return quick_sigmoid(x);
  } else if constexpr (Function == Activation::silu) {
    return quick_silu(x);
  } else if constexpr (Function == Activation::gelu) {
    return quick_gelu(x);
  } else if constexpr (Function == Activation::gelu_tanh) {
    return quick_gelu_tanh(x);
  } else {
    return activate(Function, x);
  }
}

}  // namespace tenon::cuda
