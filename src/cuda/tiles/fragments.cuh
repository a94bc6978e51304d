#pragma once

// Tiles in registers, as both mma.sync and wgmma lay them out. A warp holds 16 rows. A thread has
// rows lane / 4 and lane / 4 + 8, and of every 8 columns the two from 2 * (lane % 4) on.
//
// The module defines ELEMENT as float16 or bfloat16, and PTX_TYPE as "f16" or "bf16". One that only
// multiplies may instead have float32 and "tf32", and then defines PTX_TF32.

#include "cuda/tiles/grid.cuh"
#include "cuda/tiles/numbers.cuh"

#ifdef PTX_TF32
#define PTX_K "k8"
#else
#define PTX_K "k16"
#endif

namespace tenon::cuda {

/// 16 rows of float32 sums.
template <int Columns>
struct Sums {
  float values[Columns / 2];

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
template <int Columns>
struct Operand {
  unsigned words[Columns / 16][4];
};

__device__ inline unsigned pack(float low, float high) {
  unsigned word;
  asm("cvt.rn." PTX_TYPE "x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}

template <int Columns>
__device__ __forceinline__ void narrow(const Sums<Columns>& sums, Operand<Columns>& operand) {
#pragma unroll
  for (int i = 0; i < Columns / 4; ++i) {
    operand.words[i / 4][i % 4] = pack(sums.values[2 * i], sums.values[2 * i + 1]);
  }
}

/// Combines a value over the four lanes that share a row.
template <typename Combine>
__device__ float across_row(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(whole_warp, value, 1));
  return combine(value, __shfl_xor_sync(whole_warp, value, 2));
}

/// An address in shared memory, as PTX wants it.
__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

}  // namespace tenon::cuda
