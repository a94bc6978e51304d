#pragma once

// The sums of one tile of grouped_matmul.cu, spread over a block. Both operands lie in shared
// memory as lines along K.

#include "cuda/gemm/grouped_matmul_parameters.h"
#include "cuda/tiles/mma.cuh"
#include "cuda/tiles/neighbours.cuh"

namespace tenon::cuda {

/// How much of K is in shared memory at once: 128 bytes.
constexpr int slab_k = 8 * widest_load;

/// A line is 16 bytes longer than its data, to spread the lines over the banks.
struct alignas(16) Slab {
  Element lines[group_tile_size][slab_k + widest_load];
};

/// For any type and GPU. A thread has every 8th row and every 16th column.
template <bool OnTensorCores>
struct TileSums {
  Number sums[8][4] = {};

  __device__ void add(const Slab& left, const Slab& right) {
#pragma unroll 1
    for (int k = 0; k < slab_k; k += widest_load) {
      Neighbours<widest_load> columns[4];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        columns[j] = neighbours_at<widest_load>(&right.lines[threadIdx.x % 16 + 16 * j][k]);
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const auto row = neighbours_at<widest_load>(&left.lines[threadIdx.x / 16 + 8 * i][k]);
#pragma unroll
        for (int term = 0; term < 4 * widest_load; ++term) {
          sums[i][term % 4] += row[term / 4] * columns[term % 4][term / 4];
        }
      }
    }
  }

  /// Calls visit(sum, row, column).
  template <typename Visitor>
  __device__ void for_each(Visitor visit) const {
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      visit(sums[i / 4][i % 4], threadIdx.x / 16 + i / 4 * 8, threadIdx.x % 16 + i % 4 * 16);
    }
  }
};

#if __CUDA_ARCH__ >= 800
constexpr bool uses_tensor_cores = sizeof(Element) == 2;

/// For the half types. A warp has a quarter of the tile, as 2 by 4 fragments of mma.sync.
template <>
struct TileSums<true> {
  float sums[2][4][4] = {};

  __device__ static int first_row() { return threadIdx.x / 64 * 32 + lane() / 4; }
  __device__ static int first_column() { return threadIdx.x / warp_threads % 2 * 32; }

  __device__ static unsigned pair_at(const Slab& slab, int line, int k) {
    return *reinterpret_cast<const unsigned*>(&slab.lines[line][k + 2 * (lane() % 4)]);
  }

  __device__ void add(const Slab& left, const Slab& right) {
#pragma unroll
    for (int k = 0; k < slab_k; k += 16) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int row = first_row() + i / 4 * 16;
        const int column = first_column() + i % 4 * 8 + lane() / 4;
        const unsigned rows[] = {pair_at(left, row, k), pair_at(left, row + 8, k),
                                 pair_at(left, row, k + 8), pair_at(left, row + 8, k + 8)};
        const unsigned columns[] = {pair_at(right, column, k), pair_at(right, column, k + 8)};
        mma<Element>(sums[i / 4][i % 4], rows, columns);
      }
    }
  }

  template <typename Visitor>
  __device__ void for_each(Visitor visit) const {
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      visit(sums[i / 16][i / 4 % 4][i % 4], first_row() + i / 16 * 16 + i / 2 % 2 * 8,
            first_column() + i / 4 % 4 * 8 + 2 * (lane() % 4) + i % 2);
    }
  }
};
#else
constexpr bool uses_tensor_cores = false;
#endif

}  // namespace tenon::cuda
