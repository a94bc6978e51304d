#pragma once

// Moving memory without TMA. The asynchronous copies need sm_80. A `target` is an address in shared
// memory, and a copy that is not `is_real` writes zeros and reads nothing.

#include "cuda/tiles/grid.cuh"
#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

/// What is read only once is the first to leave the L2 cache.
template <bool IsReadOnce>
__device__ uint64 l2_policy() {
  uint64 policy;
  if constexpr (IsReadOnce) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  }
  return policy;
}

/// Starts copying 16 bytes, past the L1 cache.
__device__ inline void cp_async(unsigned target, const void* source, bool is_real) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(is_real ? 16 : 0)
               : "memory");
}

/// The same, and the L2 cache fetches the whole line.
__device__ inline void cp_async_line(unsigned target, const void* source) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(target), "l"(source)
               : "memory");
}

/// The same for a long stream: the L2 cache fetches two lines, and keeps them by a policy.
template <bool IsReadOnce>
__device__ void cp_async_stream(unsigned target, const void* source, bool is_real) {
  const uint64 policy = l2_policy<IsReadOnce>();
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
__device__ void cp_async_cached(unsigned target, const void* source, bool is_real) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(target), "l"(source),
               "n"(Bytes), "r"(is_real ? Bytes : 0)
               : "memory");
}

__device__ inline void cp_async_commit() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

/// Waits until at most `Pending` of this thread's commits are unfinished.
template <int Pending>
__device__ void cp_async_wait() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// Waits for all of this thread's copies, committed or not.
__device__ inline void cp_async_wait_all() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

/// The block calls work(step) for each step, once the copies of its start(step) have arrived.
/// `Stages` steps are in shared memory or on their way at a time.
template <int Stages, typename Start, typename Work>
__device__ __forceinline__ void run_through_stages(int steps, Start start, Work work) {
#pragma unroll 1
  for (int step = 1 - Stages; step < steps; ++step) {
    if (step >= 0) {
      cp_async_wait<Stages - 2>();
      __syncthreads();
    }
    if (const int ahead = step + Stages - 1; ahead < steps) {
      start(ahead);
    }
    cp_async_commit();
    if (step >= 0) {
      work(step);
    }
  }
}

__device__ __forceinline__ void store_shared(unsigned target, const unsigned (&words)[4]) {
  asm volatile("st.shared.v4.b32 [%0], {%1,%2,%3,%4};" ::"r"(target), "r"(words[0]), "r"(words[1]),
               "r"(words[2]), "r"(words[3])
               : "memory");
}

/// For what is read once, and so is the first to leave the caches. The load is volatile, which
/// keeps it in front of pdl_wait_then_launch().
template <int Count>
__device__ __forceinline__ void load_streaming(unsigned (&to)[Count], const void* source) {
  if constexpr (Count == 1) {
    asm volatile("ld.global.cs.b32 %0, [%1];" : "=r"(to[0]) : "l"(source));
  } else if constexpr (Count == 2) {
    asm volatile("ld.global.cs.v2.b32 {%0,%1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(source));
  } else {
    asm volatile("ld.global.cs.v4.b32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(source));
  }
}

__device__ inline void prefetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

/// The L2 cache is always up to date, so this may come before pdl_wait_then_launch().
__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace tenon::cuda
