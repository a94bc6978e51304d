#pragma once

// Reading neighbouring elements with one instruction.

#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

/// How many elements the widest load holds.
constexpr int widest_load = 16 / sizeof(Element);

template <int Count>
struct alignas(Count * sizeof(Element)) Neighbours {
  Element elements[Count];

  __device__ Number operator[](int index) const { return widen(elements[index]); }
};

/// The address must be a multiple of the size of all `Count`.
template <int Count>
__device__ Neighbours<Count> neighbours_at(const Element* address) {
  if constexpr (Count == widest_load) {
    // A copy of the struct itself may be split into a load for each element.
    const uint4 words = *reinterpret_cast<const uint4*>(address);
    Neighbours<Count> result;
    memcpy(&result, &words, sizeof words);
    return result;
  } else {
    return *reinterpret_cast<const Neighbours<Count>*>(address);
  }
}

/// The sum over each team of `Lanes` neighbouring lanes, in all of them.
template <int Lanes>
__device__ Number team_sum(Number value) {
#pragma unroll
  for (int distance = Lanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(0xffffffff, value, distance);
  }
  return value;
}

}  // namespace tenon::cuda
