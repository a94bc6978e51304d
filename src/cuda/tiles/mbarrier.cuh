#pragma once

// Barriers in shared memory, and clusters of blocks, from sm_90 on.

#include "cuda/tiles/grid.cuh"

namespace tenon::cuda {

/// An mbarrier. A phase ends when all its arrivals, and all the bytes that they announced, are in.
struct Barrier {
  unsigned long long state;

  __device__ void initialize(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)),
                 "r"(arrivals)
                 : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }

  __device__ void arrive_expecting(unsigned bytes) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
        "r"(bytes)
        : "memory");
  }

  /// Waits for the end of a phase, counted from 0. Phase -1 has ended from the start.
  __device__ void await(unsigned phase) {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(shared_address(this)),
        "r"(phase & 1)
        : "memory");
  }
};

/// The barriers of buffers that one producer fills and some warps read, in turn. An item's number
/// counts all that have passed.
template <unsigned Stages>
struct Ring {
  Barrier filled[Stages];
  Barrier emptied[Stages];

  /// For a whole warp.
  __device__ void initialize(int reading_warps) {
    if (lane() < Stages) {
      filled[lane()].initialize(1);
      emptied[lane()].initialize(reading_warps);
    }
  }

  // For the producer.
  __device__ void await_empty(unsigned item) { emptied[item % Stages].await(item / Stages - 1); }
  __device__ void fill(unsigned item) { filled[item % Stages].arrive(); }

  /// Waits for room, and returns the barrier that the item's loads complete.
  __device__ Barrier& reserve(unsigned item, unsigned bytes) {
    await_empty(item);
    filled[item % Stages].arrive_expecting(bytes);
    return filled[item % Stages];
  }

  // For the readers.
  __device__ void await(unsigned item) { filled[item % Stages].await(item / Stages); }

  __device__ void release(unsigned item) {
    if (lane() == 0) {
      emptied[item % Stages].arrive();
    }
  }
};

__device__ inline void cluster_arrive() {
  asm volatile("barrier.cluster.arrive.release;" ::: "memory");
}

__device__ inline void cluster_wait() {
  asm volatile("barrier.cluster.wait.acquire;" ::: "memory");
}

/// The same place in the shared memory of another block of the cluster.
__device__ inline unsigned in_block(unsigned address, int block) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(block));
  return address;
}

/// Starts storing four floats in another block's shared memory. Both addresses are from in_block().
__device__ __forceinline__ void store_in_cluster(unsigned target, const float* values,
                                                 unsigned done) {
  asm volatile(
      "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1,%2,%3,%4}, [%5];" ::
          "r"(target),
      "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]), "r"(done)
      : "memory");
}

}  // namespace tenon::cuda
