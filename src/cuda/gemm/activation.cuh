#pragma once

// What a GEMM or a depthwise convolution does to a sum that has its bias and its residual. The
// module starts with activation_source().

#include "cuda/gemm/gemm_parameters.h"
#include "cuda/tiles/quick_functions.cuh"

namespace tenon::cuda {

template <bool IsQuick = true, typename Sum>
__device__ __forceinline__ Sum finish_sum(const GemmEpilogue& epilogue, Sum sum) {
#ifdef ACTIVATION_CONSTANTS
  constexpr uint64 constants[] = {ACTIVATION_CONSTANTS};
  ActivationFormula::Inputs<1> in;
  in.linked = {{convert<Element>(sum)}};
  return widen(ActivationFormula::compute<1>(in, constants).at[0]);
#else
  constexpr auto activation = static_cast<Activation>(ACTIVATION);
  // The rewrites give a GEMM bounds or a function, and never both.
  if constexpr (activation == Activation::none) {
    return op_minimum<Sum>(op_maximum<Sum>(sum, epilogue.low), epilogue.high);
  } else if constexpr (IsQuick && activation == Activation::sigmoid) {
    return quick_sigmoid(sum);
  } else if constexpr (IsQuick && activation == Activation::silu) {
    return quick_silu(sum);
  } else if constexpr (IsQuick && activation == Activation::gelu) {
    return quick_gelu(sum);
  } else if constexpr (IsQuick && activation == Activation::gelu_tanh) {
    return quick_gelu_tanh(sum);
  } else {
    return activate(activation, sum);
  }
#endif
}

}  // namespace tenon::cuda
