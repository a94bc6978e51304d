#pragma once

// Matmuls by a warp, with mma.sync: of floats from sm_80 on. A tile in shared memory is row-major,
// with `Pitch` bytes from row to row.

#include "cuda/tiles/fragments.cuh"

namespace tenon::cuda {

/// Four matrices of 8 rows by 16 bytes. Every lane gives the address of one row.
__device__ __forceinline__ void ldmatrix(unsigned (&words)[4], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
}

/// The same as operands of type `T`. That is their layout for TF32 too.
template <typename T>
__device__ __forceinline__ void load_fragments(unsigned (&words)[4], unsigned address) {
  ldmatrix(words, address);
  if constexpr (same<T, float32>) {
#pragma unroll
    for (unsigned& word : words) {
      word = as_tf32(__uint_as_float(word));
    }
  }
}

/// The same for 8 by 8 halves, each transposed.
__device__ __forceinline__ void ldmatrix_transposed(unsigned (&words)[4], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
}

/// sums[0..3] += 16x16 by 16x8, or 16x8 by 8x8 for TF32.
template <typename T>
__device__ __forceinline__ void mma(float* sums, const unsigned (&left)[4], const unsigned* right) {
#define MMA(type, k, ...)                                          \
  asm("mma.sync.aligned.m16n8" k ".row.col.f32." type "." type     \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]))
  WITH_PTX_TYPE(T, MMA)
#undef MMA
}

/// sums += 16x32 of int8 or uint8 by 32x8 of int8. sm_75 takes that in four parts.
template <typename T, bool InParts>
__device__ __forceinline__ void mma_bytes(int (&sums)[4], const unsigned (&left)[4],
                                          const unsigned* right) {
#define MMA(type)                                                                                \
  if constexpr (InParts) {                                                                       \
    _Pragma("unroll") for (int part = 0; part < 4; ++part) {                                     \
      asm("mma.sync.aligned.m8n8k16.row.col.s32." type ".s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"   \
          : "+r"(sums[part % 2 * 2]), "+r"(sums[part % 2 * 2 + 1])                               \
          : "r"(left[part]), "r"(right[part / 2]));                                              \
    }                                                                                            \
  } else {                                                                                       \
    asm("mma.sync.aligned.m16n8k32.row.col.s32." type                                            \
        ".s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                          \
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])                             \
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1])); \
  }
  if constexpr (same<T, int8>) {
    MMA("s8")
  } else {
    MMA("u8")
  }
#undef MMA
}

/// sums += left x tile^T, for a tile of [Columns, Depth].
template <int Pitch, int Columns, int K, typename T>
__device__ __forceinline__ void multiply_by_transpose(Sums<Columns>& sums,
                                                      const Operand<T, K>& left, unsigned tile) {
  const unsigned own = tile + (lane() % 8 + lane() / 16 * 8) * Pitch + lane() / 8 % 2 * 16;
#pragma unroll
  for (int step = 0; step < K / 16; ++step) {
#pragma unroll
    for (int column = 0; column < Columns; column += 16) {
      unsigned right[4];
      ldmatrix(right, own + column * Pitch + step * 32);
      mma<T>(sums.values + column / 2, left.words[step], right);
      mma<T>(sums.values + column / 2 + 4, left.words[step], right + 2);
    }
  }
}

/// sums += left x tile, for a tile of [Depth, Columns].
template <int Pitch, int Columns, int K, typename T>
__device__ __forceinline__ void multiply(Sums<Columns>& sums, const Operand<T, K>& left,
                                         unsigned tile) {
  const unsigned own = tile + lane() % 16 * Pitch + lane() / 16 * 16;
#pragma unroll
  for (int step = 0; step < K / 16; ++step) {
#pragma unroll
    for (int column = 0; column < Columns; column += 16) {
      unsigned right[4];
      ldmatrix_transposed(right, own + step * 16 * Pitch + column * 2);
      mma<T>(sums.values + column / 2, left.words[step], right);
      mma<T>(sums.values + column / 2 + 4, left.words[step], right + 2);
    }
  }
}

}  // namespace tenon::cuda
