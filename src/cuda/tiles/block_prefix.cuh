#pragma once

// Exclusive prefix sums of one count from each thread.

#include "cuda/tiles/grid.cuh"

namespace tenon::cuda {

constexpr int block_warps = block_threads / warp_threads;

__device__ inline unsigned warp_prefix(unsigned count) {
  unsigned total = count;
  for (int distance = 1; distance < warp_threads; distance *= 2) {
    const unsigned earlier = __shfl_up_sync(whole_warp, total, distance);
    total += lane() >= distance ? earlier : 0;
  }
  return total - count;
}

__device__ inline unsigned block_prefix(unsigned count) {
  __shared__ unsigned by_warp[block_warps];
  unsigned total = warp_prefix(count);
  __syncthreads();
  if (lane() == warp_threads - 1) {
    by_warp[threadIdx.x / warp_threads] = total + count;
  }
  __syncthreads();
  for (int warp = 0; warp < threadIdx.x / warp_threads; ++warp) {
    total += by_warp[warp];
  }
  return total;
}

}  // namespace tenon::cuda
