// A batch of GEMMs with any strides, in one launch. It takes what cuBLASLt cannot: batches of
// several axes, and bfloat16 before sm_80.
//
// A block has 64 by 64 results, and stages 64 bytes of K at a time in shared memory, while the
// next are on their way into registers. It multiplies with mma.sync if the module defines
// USES_TENSOR_CORES, and otherwise by FMAs.

#include "cuda/gemm/strided_gemm_parameters.h"
#include "cuda/tiles/lanes.cuh"
#include "cuda/tiles/mma.cuh"

namespace tenon::cuda {

constexpr int side = strided_gemm_side;
constexpr int piece = 16 / sizeof(Element);
constexpr int step = 4 * piece;
static_assert(block_threads * piece == side * step);

/// Its rows are longer than their data, to spread them over the banks.
using Stage = Element[side][step + piece];
using Matrix = StridedGemmArguments::Matrix;

/// One thread's piece of each step of an operand. It lies along whichever axis is contiguous.
class Loader {
 public:
  __device__ Loader(const StridedGemmArguments& a, const Matrix& matrix, Index batch, Index first,
                    Index size)
      : along_k_(matrix.inner_stride == 1),
        outer_(along_k_ ? threadIdx.x / 4 : threadIdx.x / step * piece),
        k_(along_k_ ? threadIdx.x % 4 * piece : threadIdx.x % step),
        outer_left_(size - first - outer_),
        k_left_(a.k_size - k_),
        k_stride_(matrix.inner_stride),
        stride_(along_k_ ? 1 : matrix.outer_stride),
        source_(&element_at<Element>(a.batches, matrix.batch, batch) +
                (first + outer_) * matrix.outer_stride + k_ * k_stride_) {}

  __device__ __forceinline__ void load_next() {
    const Index count = min(outer_left_, k_left_) <= 0 ? 0 : along_k_ ? k_left_ : outer_left_;
    if (count >= piece && stride_ == 1 && is_aligned_for<Words<16>>(source_)) {
      lanes_ = load_if<Lanes<Element, piece>>(true, source_);
    } else {
#pragma unroll
      for (int i = 0; i < piece; ++i) {
        lanes_.at[i] = load_if<Element>(i < count, source_ + i * stride_);
      }
    }
    source_ += step * k_stride_;
    k_left_ -= step;
  }

  __device__ __forceinline__ void store(Stage& stage) const {
    if (along_k_) {
      *reinterpret_cast<Words<16>*>(&stage[outer_][k_]) = same_bits<Words<16>>(lanes_);
      return;
    }
#pragma unroll
    for (int i = 0; i < piece; ++i) {
      stage[outer_ + i][k_] = lanes_.at[i];
    }
  }

 private:
  bool along_k_;
  int outer_;
  int k_;
  Index outer_left_;
  Index k_left_;
  Index k_stride_;
  Index stride_;
  const Element* source_;
  Lanes<Element, piece> lanes_;
};

/// A warp has 16 by 32 results, laid out as mma.sync has them.
constexpr int own_sums = 16;

__device__ inline int warp_row() {
  return threadIdx.x / warp_threads % 4 * 16;
}

__device__ inline int warp_column() {
  return threadIdx.x / warp_threads / 4 * 32;
}

__device__ inline int row_of(int sum) {
  return warp_row() + fragment_row(sum / 2 % 2);
}

__device__ inline int column_of(int sum) {
  return warp_column() + sum / 4 * 8 + first_column() + sum % 2;
}

__device__ __forceinline__ void multiply_step(Number (&sums)[own_sums], const Stage& left,
                                              const Stage& right) {
#ifdef USES_TENSOR_CORES
#pragma unroll
  for (int k = 0; k < step; k += 2 * piece) {
    unsigned rows[4];
    load_fragments<Element>(
        rows, shared_address(&left[warp_row() + lane() % 16][k + lane() / 16 * piece]));
#pragma unroll
    for (int column = 0; column < 32; column += 16) {
      const int own_column = warp_column() + column + lane() % 8 + lane() / 16 * 8;
      unsigned columns[4];
      load_fragments<Element>(columns,
                              shared_address(&right[own_column][k + lane() / 8 % 2 * piece]));
      mma<Element>(sums + column / 2, rows, columns);
      mma<Element>(sums + column / 2 + 4, rows, columns + 2);
    }
  }
#else
#pragma unroll 4
  for (int k = 0; k < step; ++k) {
#pragma unroll
    for (int i = 0; i < own_sums; ++i) {
      sums[i] += widen(left[row_of(i)][k]) * widen(right[column_of(i)][k]);
    }
  }
#endif
}

extern "C" __global__ void __launch_bounds__(block_threads)
    multiply_batch(const __grid_constant__ StridedGemmArguments a) {
  pdl_wait_then_launch();
  __shared__ __align__(16) Stage left;
  __shared__ __align__(16) Stage right;
  const Index down = (a.rows + side - 1) / side;
  const Index across = (a.columns + side - 1) / side;
  for (Index tile = blockIdx.x; tile < a.batches.count * down * across; tile += gridDim.x) {
    const Index batch = tile / (down * across);
    const Index top = tile / across % down * side;
    const Index start = tile % across * side;
    Loader left_loader(a, a.left, batch, top, a.rows);
    Loader right_loader(a, a.right, batch, start, a.columns);
    left_loader.load_next();
    right_loader.load_next();
    Number sums[own_sums] = {};
    for (Index k = 0; k < a.k_size; k += step) {
      left_loader.store(left);
      right_loader.store(right);
      __syncthreads();
      left_loader.load_next();
      right_loader.load_next();
      multiply_step(sums, left, right);
      __syncthreads();
    }
    Element* output = &element_at<Element>(a.batches, a.output.batch, batch);
#pragma unroll
    for (int i = 0; i < own_sums; i += 2) {
      const Index column = start + column_of(i);
      if (top + row_of(i) >= a.rows || column >= a.columns) {
        continue;
      }
      Element* target = output + (top + row_of(i)) * a.output.outer_stride + column;
      const Lanes<Element, 2> pair = {{convert<Element>(sums[i]), convert<Element>(sums[i + 1])}};
      if (column + 1 < a.columns) {
        store_lanes(target, pair);
      } else {
        *target = pair.at[0];
      }
    }
  }
}

}  // namespace tenon::cuda
