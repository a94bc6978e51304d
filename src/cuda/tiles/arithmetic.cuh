#pragma once

// Single instructions that C++ cannot spell.

#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

/// To about 22 bits. Denormals count as 0.
__device__ inline float fast_exp2(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

__device__ inline unsigned as_tf32(float value) {
  unsigned word;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(value));
  return word;
}

/// Two floats, rounded to the half type `T`.
template <typename T>
__device__ unsigned pack(float low, float high) {
  unsigned word;
  if constexpr (same<T, float16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  }
  return word;
}

/// On two numbers of the half type `T` at once.
template <typename T>
__device__ __forceinline__ unsigned fma_pair(unsigned left, unsigned right, unsigned addend) {
  unsigned result;
  if constexpr (same<T, float16>) {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(left), "r"(right), "r"(addend));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(left), "r"(right), "r"(addend));
  }
  return result;
}

/// One half of a word, twice.
__device__ __forceinline__ unsigned spread(unsigned pair, int half) {
  // In this form it costs nothing, since an operand of the next instruction can select a half.
  const auto chosen = static_cast<unsigned short>(pair >> 16 * half);
  unsigned both;
  asm("mov.b32 %0, {%1, %1};" : "=r"(both) : "h"(chosen));
  return both;
}

/// (word & mask) | fill, in one instruction.
__device__ __forceinline__ unsigned splice(unsigned word, unsigned mask, unsigned fill) {
  unsigned result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(word), "r"(mask), "r"(fill));
  return result;
}

/// Adds the products of the four pairs of bytes: of `T` on the left, and of int8 on the right.
template <typename T>
__device__ __forceinline__ void dp4a(unsigned& sum, unsigned left, unsigned right) {
  if constexpr (same<T, int8>) {
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(left), "r"(right));
  } else {
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(left), "r"(right));
  }
}

}  // namespace tenon::cuda
