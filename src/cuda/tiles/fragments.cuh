#pragma once

// Tiles in registers, as both mma.sync and wgmma lay them out. A warp holds 16 rows. A thread has
// rows lane / 4 and lane / 4 + 8, and of every 8 columns the two from 2 * (lane % 4) on.

#include "cuda/tiles/arithmetic.cuh"
#include "cuda/tiles/grid.cuh"

// An instruction names its type, and the K that goes with that, in a literal. Only the half types
// have flags that transpose an operand. Float32 goes through the tensor cores as TF32.
#define WITH_PTX_TYPE(T, INSTRUCTION)       \
  if constexpr (same<T, float16>) {         \
    INSTRUCTION("f16", "k16", ", 0, 0");    \
  } else if constexpr (same<T, bfloat16>) { \
    INSTRUCTION("bf16", "k16", ", 0, 0");   \
  } else {                                  \
    INSTRUCTION("tf32", "k8", "");          \
  }

namespace tenon::cuda {

/// 16 rows of float32 or int32 sums.
template <int Columns, typename Sum = float>
struct Sums {
  Sum values[Columns / 2];

  /// Calls visit(value, half, column). `half` says which of the thread's rows it is in, and
  /// `column` leaves out first_column().
  template <typename Visitor>
  __device__ __forceinline__ void for_each(Visitor visit) {
#pragma unroll
    for (int i = 0; i < Columns / 2; ++i) {
      visit(values[i], i / 2 % 2, i / 4 * 8 + i % 2);
    }
  }
};

__device__ inline int fragment_row(int half) {
  return lane() / 4 + 8 * half;
}

__device__ inline int first_column() {
  return 2 * (lane() % 4);
}

/// 16 rows of half-precision elements, as the left operand of a GEMM: four words for each 16
/// columns.
template <typename T, int Columns>
struct Operand {
  unsigned words[Columns / 16][4];
};

template <typename T, int Columns>
__device__ __forceinline__ void narrow(const Sums<Columns>& sums, Operand<T, Columns>& operand) {
#pragma unroll
  for (int i = 0; i < Columns / 4; ++i) {
    operand.words[i / 4][i % 4] = pack<T>(sums.values[2 * i], sums.values[2 * i + 1]);
  }
}

/// Combines a value over the four lanes that share a row, which lie `Step` apart.
template <int Step = 1, typename Combine>
__device__ float across_row(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(whole_warp, value, Step));
  return combine(value, __shfl_xor_sync(whole_warp, value, 2 * Step));
}

}  // namespace tenon::cuda
