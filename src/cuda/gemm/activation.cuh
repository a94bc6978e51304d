#pragma once

// What a GEMM or a depthwise convolution does to a sum that has its bias. The module starts with
// activation_source(), which may define a formula for that.

#include "cuda/gemm/gemm_parameters.h"
#include "cuda/tiles/lanes.cuh"
#include "cuda/tiles/quick_functions.cuh"

namespace tenon::cuda {

template <bool IsQuick, typename Sum>
__device__ __forceinline__ Sum activate_sum(const GemmEpilogue& epilogue, Sum sum) {
  constexpr auto activation = static_cast<Activation>(ACTIVATION);
  // The rewrites give a GEMM bounds or a function, and never both.
  if constexpr (activation == Activation::none) {
    return op_minimum<Sum>(op_maximum<Sum>(sum, epilogue.low), epilogue.high);
  } else if constexpr (IsQuick) {
    return quick_activate<activation>(sum);
  } else {
    return activate(activation, sum);
  }
}

/// Finishes the sums of `Count` neighbouring columns, in any number of rows.
template <int Count, bool IsQuick = true>
class Finisher {
 public:
  /// Columns past `last` repeat that one.
  __device__ __forceinline__ Finisher(const GemmEpilogue& epilogue, int first, int last)
      : epilogue_(epilogue) {
#ifdef ACTIVATION_CONSTANTS
    in_.for_each([&](auto& lanes, int n) {
#pragma unroll
      for (int i = 0; n != RESIDUAL_LOAD && i < Count; ++i) {
        load_lane(lanes, i, epilogue.loads[n], min(first + i, last));
      }
    });
#endif
  }

  /// The results are still to be rounded.
  template <bool HasResidual, typename Sum>
  __device__ __forceinline__ void finish(Sum (&sums)[Count], const Element* residual) {
#ifdef ACTIVATION_CONSTANTS
    constexpr uint64 constants[] = {ACTIVATION_CONSTANTS};
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const bool adds = HasResidual && RESIDUAL_LOAD < 0;
      in_.linked.at[i] = convert<Element>(adds ? sums[i] + widen(residual[i]) : sums[i]);
      in_.for_each([&](auto& lanes, int n) {
        if (HasResidual && n == RESIDUAL_LOAD) {
          load_lane(lanes, i, residual, i);
        }
      });
    }
    const auto results = ActivationFormula::compute<Count>(in_, constants);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      sums[i] = widen(results.at[i]);
    }
#else
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      sums[i] =
          activate_sum<IsQuick>(epilogue_, HasResidual ? sums[i] + widen(residual[i]) : sums[i]);
    }
#endif
  }

 private:
  const GemmEpilogue& epilogue_;
#ifdef ACTIVATION_CONSTANTS
  ActivationFormula::Inputs<Count> in_{};
#endif
};

}  // namespace tenon::cuda
