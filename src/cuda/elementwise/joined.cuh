#pragma once

// A kernel of rows or sums may be joined with the element-wise programs before and after it. The
// host then defines BEFORE or AFTER, and the struct of that name; see joined_program.h.

#include "cuda/tiles/lanes.cuh"
#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

#ifdef WIDE_LANES
constexpr int wide_lanes = WIDE_LANES;
#else
constexpr int wide_lanes = wide_lanes_of<Element>;
#endif

#ifndef BEFORE
struct Before {};
constexpr bool has_before = false;
#else
constexpr bool has_before = true;
#endif
#ifndef AFTER
struct After {};
#endif

/// Starts loading what the kernel's input needs, from `position` on.
template <int Count>
__device__ __forceinline__ auto request(const void* input, const Before& before, Index position) {
#ifdef BEFORE
  return before.load<Count>(position);
#else
  return load_lanes<Count>(static_cast<const Element*>(input) + position);
#endif
}

/// The input, from what request() gave.
template <int Count, typename Loaded>
__device__ __forceinline__ Lanes<Element, Count> receive(const Loaded& loaded, const Before& before,
                                                         Index position) {
#ifdef BEFORE
  const Lanes<Element, Count> lanes = before.compute<Count>(loaded);
  if (before.output != nullptr) {
    before.store(position, lanes);
  }
  return lanes;
#else
  return loaded;
#endif
}

template <int Count>
__device__ __forceinline__ Lanes<Element, Count> take(const void* input, const Before& before,
                                                      Index position) {
  return receive<Count>(request<Count>(input, before, position), before, position);
}

/// `output` is null if only the program after the kernel reads it.
template <int Count>
__device__ __forceinline__ void give(void* output, const After& after, Index position,
                                     const Lanes<Element, Count>& lanes) {
  if (output != nullptr) {
    store_lanes(static_cast<Element*>(output) + position, lanes);
  }
#ifdef AFTER
  after.store(position, after.at<Count>(position, lanes));
#endif
}

}  // namespace tenon::cuda
