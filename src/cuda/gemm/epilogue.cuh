#pragma once

// The epilogue of a GEMM on tensor cores. Its operands have at most 11 bits, so the functions
// may use the hardware's approximations, which are good to 20. The module defines ACTIVATION.

#include "cuda/gemm/gemm_parameters.h"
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

/// For a sum that has its bias and its residual.
__device__ __forceinline__ float finish_sum(const GemmEpilogue& epilogue, float sum) {
  constexpr auto activation = static_cast<Activation>(ACTIVATION);
  // The rewrites give a GEMM bounds or a function, and never both.
  const float x = activation == Activation::none
                      ? op_minimum(op_maximum(sum, epilogue.low), epilogue.high)
                      : sum;
  if constexpr (activation == Activation::sigmoid) {
    return quick_sigmoid(x);
  } else if constexpr (activation == Activation::silu) {
    return x * quick_sigmoid(x);
  } else if constexpr (activation == Activation::gelu) {
    return quick_gelu(x);
  } else if constexpr (activation == Activation::gelu_tanh) {
    return x * quick_sigmoid(x * (1.59576912F + 0.0713548163F * x * x));
  } else {
    return activate(activation, x);
  }
}

/// Two neighbouring elements.
struct alignas(2 * sizeof(Element)) Pair {
  Element first;
  Element second;
};

__device__ __forceinline__ Pair make_pair(float first, float second) {
  Pair pair;
  if constexpr (sizeof(Element) == 4) {
    pair = {convert<Element>(first), convert<Element>(second)};
  } else {
    const unsigned word = pack<Element>(first, second);
    memcpy(&pair, &word, sizeof word);
  }
  return pair;
}

}  // namespace tenon::cuda
