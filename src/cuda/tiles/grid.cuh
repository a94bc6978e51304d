#pragma once

// How threads find their work. A grid has a bounded size, so each thread or warp loops over items.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

/// Programmatic dependent launch: from sm_90 on, a kernel starts while the one before it still
/// runs. So every kernel calls this before it touches any memory but weights. It then lets the next
/// one start.
__device__ inline void pdl_wait_then_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// The same for a light kernel. It lets the next one start at once, so that a GEMM after it
/// loads its first weights while the GEMM before it still runs.
__device__ inline void pdl_launch_then_wait() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline Index thread_index() {
  return static_cast<Index>(blockIdx.x) * block_threads + threadIdx.x;
}

__device__ inline Index thread_count() {
  return static_cast<Index>(gridDim.x) * block_threads;
}

__device__ inline Index warp_index() {
  return thread_index() / warp_threads;
}

__device__ inline Index warp_count() {
  return thread_count() / warp_threads;
}

__device__ inline int lane() {
  return threadIdx.x % warp_threads;
}

constexpr unsigned whole_warp = 0xffffffff;

/// Combines a value from each lane, and gives the result to all.
template <typename T, typename Combine>
__device__ T across_warp(T value, Combine combine) {
  for (int distance = warp_threads / 2; distance > 0; distance /= 2) {
    value = combine(value, static_cast<T>(__shfl_xor_sync(whole_warp, value, distance)));
  }
  return value;
}

template <typename T>
__device__ T warp_sum(T value) {
  return across_warp(value, [](T left, T right) { return left + right; });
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

/// Named barriers, for a part of the block.
__device__ inline void barrier_sync(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// Returns whether any of the threads said yes.
__device__ inline bool barrier_any(int barrier, int threads, bool says_yes) {
  int answer;
  asm volatile(
      "{ .reg .pred own, any; setp.ne.b32 own, %3, 0; bar.red.or.pred any, %1, %2, own;\n"
      "selp.b32 %0, 1, 0, any; }"
      : "=r"(answer)
      : "r"(barrier), "r"(threads), "r"(int{says_yes})
      : "memory");
  return answer != 0;
}

__device__ inline void barrier_arrive(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

/// An address in shared memory, as PTX wants it.
__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// A number below extents.count, over the size of an axis.
__device__ inline Index divided(const Extents& extents, Index number, int axis) {
  return extents.is_small ? static_cast<int>(number) / extents.divisors[axis]
                          : number / extents.sizes[axis];
}

/// The offset of the element at a row-major position, over the first `rank` axes.
__device__ inline Index offset_at(const Extents& extents, const Strided& operand, Index position,
                                  int rank) {
  Index offset = 0;
#pragma unroll 1
  for (int axis = rank - 1; axis > 0; --axis) {
    const Index outer = divided(extents, position, axis);
    offset += (position - outer * extents.sizes[axis]) * operand.strides[axis];
    position = outer;
  }
  return offset + position * operand.strides[0];
}

__device__ inline Index offset_at(const Extents& extents, const Strided& operand, Index position) {
  return offset_at(extents, operand, position, extents.rank);
}

template <typename T>
__device__ T& element_at(const Extents& extents, const Strided& operand, Index position) {
  return static_cast<T*>(operand.data)[offset_at(extents, operand, position)];
}

}  // namespace tenon::cuda
