#pragma once

// Tile primitives for sm_80 and later: cp.async, ldmatrix and mma.sync. A tile in shared memory is
// row-major, with `Pitch` bytes from row to row.

#include "cuda/tiles/fragments.cuh"

namespace tenon::cuda {

/// Starts copying 16 bytes to shared memory, or writes zeros and reads nothing. What is read only
/// once is the first to leave the L2 cache.
template <bool IsReadOnce>
__device__ void start_copy(unsigned target, const void* source, bool is_real) {
  uint64 policy;
  if constexpr (IsReadOnce) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  }
  // CUDA 13.0 and 13.1 assemble an illegal instruction if a copy with a policy takes its target as
  // a sum of two registers. This changes no address, and hides the sum.
  target = min(target, 0x7fffffffU);
  asm volatile(
      "cp.async.cg.shared.global.L2::cache_hint.L2::256B [%0], [%1], 16, %2, %3;" ::"r"(target),
      "l"(source), "r"(is_real ? 16 : 0), "l"(policy)
      : "memory");
}

/// The same for what is read again soon, and so may stay in the L1 cache.
template <int Bytes>
__device__ void start_cached_copy(unsigned target, const void* source, bool is_real) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(target), "l"(source),
               "n"(Bytes), "r"(is_real ? Bytes : 0)
               : "memory");
}

__device__ inline void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits until at most `Pending` of this thread's commits are unfinished.
template <int Pending>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// The block calls work(step) for each step, once the copies of its start(step) have arrived.
/// `Stages` steps are in shared memory or on their way at a time.
template <int Stages, typename Start, typename Work>
__device__ __forceinline__ void run_through_stages(int steps, Start start, Work work) {
#pragma unroll 1
  for (int step = 1 - Stages; step < steps; ++step) {
    if (step >= 0) {
      await_copies<Stages - 2>();
      __syncthreads();
    }
    if (const int ahead = step + Stages - 1; ahead < steps) {
      start(ahead);
    }
    commit_copies();
    if (step >= 0) {
      work(step);
    }
  }
}

/// Counts one of `expected` arrivals, and returns true for the last, which then sees all that the
/// others wrote before theirs. The counter goes back to 0.
__device__ inline bool count_arrival(unsigned* counter, unsigned expected) {
  unsigned earlier;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(earlier)
               : "l"(counter), "r"(expected - 1)
               : "memory");
  return earlier == expected - 1;
}

__device__ inline unsigned as_tf32(float value) {
  unsigned word;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(value));
  return word;
}

/// Four matrices of 8 by 8 halves, each turned. Every lane gives the address of one row.
__device__ __forceinline__ void load_transposed(unsigned (&words)[4], unsigned address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
}

/// sums[0..3] += 16x16 by 16x8.
__device__ __forceinline__ void multiply_fragment(float* sums, const unsigned (&left)[4],
                                                  const unsigned* right) {
  asm("mma.sync.aligned.m16n8" PTX_K ".row.col.f32." PTX_TYPE "." PTX_TYPE
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}

/// sums += left x tile^T, for a tile of [Columns, Depth].
template <int Pitch, int Columns, int K>
__device__ __forceinline__ void multiply_by_transpose(Sums<Columns>& sums, const Operand<K>& left,
                                                      unsigned tile) {
  const unsigned own = tile + (lane() % 8 + lane() / 16 * 8) * Pitch + lane() / 8 % 2 * 16;
#pragma unroll
  for (int step = 0; step < K / 16; ++step) {
#pragma unroll
    for (int column = 0; column < Columns; column += 16) {
      unsigned right[4];
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                   : "=r"(right[0]), "=r"(right[1]), "=r"(right[2]), "=r"(right[3])
                   : "r"(own + column * Pitch + step * 32)
                   : "memory");
      multiply_fragment(sums.values + column / 2, left.words[step], right);
      multiply_fragment(sums.values + column / 2 + 4, left.words[step], right + 2);
    }
  }
}

/// sums += left x tile, for a tile of [Depth, Columns].
template <int Pitch, int Columns, int K>
__device__ __forceinline__ void multiply(Sums<Columns>& sums, const Operand<K>& left,
                                         unsigned tile) {
  const unsigned own = tile + lane() % 16 * Pitch + lane() / 16 * 16;
#pragma unroll
  for (int step = 0; step < K / 16; ++step) {
#pragma unroll
    for (int column = 0; column < Columns; column += 16) {
      unsigned right[4];
      load_transposed(right, own + step * 16 * Pitch + column * 2);
      multiply_fragment(sums.values + column / 2, left.words[step], right);
      multiply_fragment(sums.values + column / 2 + 4, left.words[step], right + 2);
    }
  }
}

}  // namespace tenon::cuda
