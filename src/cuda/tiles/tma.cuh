#pragma once

// TMA, from sm_90 on. Coordinates go from the innermost axis outwards. What lies outside a tensor
// is loaded as zeros, and is not stored. A load counts its bytes at the barrier `done`.

#include "cuda/tiles/copies.cuh"
#include "cuda/tiles/mbarrier.cuh"

namespace tenon::cuda {

namespace tma {

/// Shows this thread's plain writes to shared memory to TMA and to wgmma.
__device__ inline void fence() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void prefetch(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

#define LOAD(shape, mode) \
  "cp.async.bulk" shape ".shared::cluster.global" mode ".mbarrier::complete_tx::bytes"

__device__ inline void load_async(unsigned target, const void* source, unsigned bytes,
                                  Barrier& done) {
  asm volatile(LOAD("", "") " [%0], [%1], %2, [%3];" ::"r"(target), "l"(source), "r"(bytes),
               "r"(shared_address(&done))
               : "memory");
}

/// With a policy from l2_policy().
__device__ inline void load_async(unsigned target, const void* source, unsigned bytes,
                                  Barrier& done, uint64 policy) {
  asm volatile(LOAD("", "") ".L2::cache_hint [%0], [%1], %2, [%3], %4;" ::"r"(target), "l"(source),
               "r"(bytes), "r"(shared_address(&done)), "l"(policy)
               : "memory");
}

template <int Rank>
__device__ void load_async(unsigned target, const TensorMap& map, const int (&at)[Rank],
                           Barrier& done) {
  if constexpr (Rank == 2) {
    asm volatile(LOAD(".tensor.2d", "") " [%0], [%1, {%2,%3}], [%4];" ::"r"(target), "l"(&map),
                 "r"(at[0]), "r"(at[1]), "r"(shared_address(&done))
                 : "memory");
  } else if constexpr (Rank == 5) {
    asm volatile(LOAD(".tensor.5d", "") " [%0], [%1, {%2,%3,%4,%5,%6}], [%7];" ::"r"(target),
                 "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]),
                 "r"(shared_address(&done))
                 : "memory");
  } else {
    static_assert(Rank == 4);
    asm volatile(LOAD(".tensor.4d", "") " [%0], [%1, {%2,%3,%4,%5}], [%6];" ::"r"(target),
                 "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
                 "r"(shared_address(&done))
                 : "memory");
  }
}

/// Any hint slows a large GEMM, even one that asks for the usual policy.
__device__ inline void load_async(unsigned target, const TensorMap& map, const int (&at)[3],
                                  Barrier& done, uint64 policy, bool has_policy) {
  asm volatile("{ .reg .pred hints; setp.ne.b32 hints, %7, 0;\n"
      "@hints " LOAD(".tensor.3d", "") ".L2::cache_hint [%0], [%1, {%2,%3,%4}], [%5], %6;\n"
      "@!hints " LOAD(".tensor.3d", "") " [%0], [%1, {%2,%3,%4}], [%5]; }" ::"r"(target),
      "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(shared_address(&done)), "l"(policy), "r"(int{has_policy}) : "memory");
}

/// One tap of a convolution's windows, from the one whose corner is `at` through those after it.
__device__ inline void load_im2col_async(unsigned target, const TensorMap& map, const int (&at)[4],
                                         Barrier& done, unsigned short across,
                                         unsigned short down) {
  asm volatile(
      LOAD(".tensor.4d", ".im2col") " [%0], [%1, {%2,%3,%4,%5}], [%6], {%7,%8};" ::"r"(target),
      "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(shared_address(&done)),
      "h"(across), "h"(down)
      : "memory");
}

/// The same in a volume.
__device__ inline void load_im2col_async(unsigned target, const TensorMap& map, const int (&at)[5],
                                         Barrier& done, unsigned short across, unsigned short down,
                                         unsigned short deep) {
  asm volatile(LOAD(".tensor.5d",
                    ".im2col") " [%0], [%1, {%2,%3,%4,%5,%6}], [%7], {%8,%9,%10};" ::"r"(target),
               "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]),
               "r"(shared_address(&done)), "h"(across), "h"(down), "h"(deep)
               : "memory");
}

#undef LOAD

template <int Rank>
__device__ void store_async(unsigned source, const TensorMap& map, const int (&at)[Rank]) {
  if constexpr (Rank == 2) {
    asm volatile(
        "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1,%2}], [%3];" ::"l"(&map),
        "r"(at[0]), "r"(at[1]), "r"(source)
        : "memory");
  } else {
    static_assert(Rank == 4);
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1,%2,%3,%4}], [%5];" ::"l"(
            &map),
        "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(source)
        : "memory");
  }
  asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/// Waits until this thread's stores have read their shared memory.
__device__ inline void store_read_wait() {
  asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
}

/// Waits until this thread's stores have arrived, so that ordinary ones may overwrite them.
__device__ inline void store_wait() {
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
  asm volatile("fence.proxy.async.global;" ::: "memory");
}

}  // namespace tma

}  // namespace tenon::cuda
