#pragma once

// The epilogue of a GEMM on tensor cores, whose threads each hold pairs of neighbouring results.

#include "cuda/gemm/activation.cuh"

namespace tenon::cuda {

/// Two neighbouring elements.
struct alignas(2 * sizeof(Element)) Pair {
  Element first;
  Element second;
};

__device__ __forceinline__ Pair make_pair(float first, float second) {
  Pair pair;
  if constexpr (sizeof(Element) == 4) {
    pair = {convert<Element>(first), convert<Element>(second)};
  } else {
    const unsigned word = pack<Element>(first, second);
    memcpy(&pair, &word, sizeof word);
  }
  return pair;
}

}  // namespace tenon::cuda
