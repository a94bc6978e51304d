#pragma once

#include "cuda/conv/filter_gradient_parameters.h"

namespace tenon::cuda {

/// Finds the image's pixel under one tap of any window.
class TapFinder {
 public:
  __device__ TapFinder(const GemmShape& shape, int tap) : shape_(shape) {
#pragma unroll
    for (int axis = max_gemm_axes - 1; axis >= 0; --axis) {
      const GemmAxis& along = shape.axes[axis];
      shifts_[axis] = tap % along.size * along.dilation - along.pad;
      tap = tap / along.size;
    }
  }

  /// Both pixels are counted through the whole batch. The result is -1 in the padding.
  __device__ __forceinline__ Index under(int output_pixel) const {
    int positions[max_gemm_axes];
    bool is_inside = true;
#pragma unroll
    for (int axis = max_gemm_axes - 1; axis >= 0; --axis) {
      const GemmAxis& along = shape_.axes[axis];
      positions[axis] = output_pixel % along.output * along.stride + shifts_[axis];
      output_pixel = output_pixel / along.output;
      is_inside &= static_cast<unsigned>(positions[axis]) < static_cast<unsigned>(along.input);
    }
    Index pixel = output_pixel;
#pragma unroll
    for (int axis = 0; axis < max_gemm_axes; ++axis) {
      pixel = pixel * shape_.axes[axis].input + positions[axis];
    }
    return is_inside ? pixel : -1;
  }

 private:
  const GemmShape& shape_;
  int shifts_[max_gemm_axes];
};

}  // namespace tenon::cuda
