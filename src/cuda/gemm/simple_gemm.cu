// A tiled GEMM by FMAs, for what cuBLASLt lacks on a GPU: bfloat16 before sm_80. A block stages 16
// of K in shared memory at a time, and each thread sums 4 by 4 results.

#include "cuda/gemm/simple_gemm_parameters.h"
#include "cuda/tiles/grid.cuh"
#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

constexpr int side = simple_gemm_side;
constexpr int step = 16;
constexpr int own = 4;
static_assert(block_threads * own * own == side * side);

using Stage = Number[step][side + 1];

/// Neighbouring threads read along whichever axis is contiguous.
__device__ void fill(Stage& stage, const SimpleGemmArguments::Matrix& matrix, Index batch,
                     Index first, Index size, Index first_k, Index k_size) {
  for (int i = threadIdx.x; i < step * side; i += block_threads) {
    const int k = matrix.inner_stride == 1 ? i % step : i / side;
    const int outer = matrix.inner_stride == 1 ? i / step : i % side;
    const Index offset = batch * matrix.batch_stride + (first + outer) * matrix.outer_stride +
                         (first_k + k) * matrix.inner_stride;
    stage[k][outer] = first + outer < size && first_k + k < k_size ? read(matrix.data, offset) : 0;
  }
}

extern "C" __global__ void __launch_bounds__(block_threads)
    multiply(const __grid_constant__ SimpleGemmArguments a) {
  pdl_wait_then_launch();
  __shared__ Stage left;
  __shared__ Stage right;
  const Index down = (a.rows + side - 1) / side;
  const Index across = (a.columns + side - 1) / side;
  const int own_row = threadIdx.x / (side / own);
  const int own_column = threadIdx.x % (side / own);
  for (Index tile = blockIdx.x; tile < a.batches * down * across; tile += gridDim.x) {
    const Index batch = tile / (down * across);
    const Index first_row = tile / across % down * side;
    const Index first_column = tile % across * side;
    Number sums[own][own] = {};
    for (Index first_k = 0; first_k < a.k_size; first_k += step) {
      fill(left, a.left, batch, first_row, a.rows, first_k, a.k_size);
      fill(right, a.right, batch, first_column, a.columns, first_k, a.k_size);
      __syncthreads();
#pragma unroll
      for (int i = 0; i < step * own * own; ++i) {
        const int k = i / (own * own);
        sums[i / own % own][i % own] += left[k][own_row + i / own % own * (side / own)] *
                                        right[k][own_column + i % own * (side / own)];
      }
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < own * own; ++i) {
      const Index row = first_row + own_row + i / own * (side / own);
      const Index column = first_column + own_column + i % own * (side / own);
      if (row < a.rows && column < a.columns) {
        write(a.output.data, batch * a.output.batch_stride + row * a.output.outer_stride + column,
              sums[i / own][i % own]);
      }
    }
  }
}

}  // namespace tenon::cuda
