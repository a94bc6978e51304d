#pragma once

// The type in which Reduce, Scan and Scatter keep a running total, as the reference kernels do.

#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

template <typename T>
__device__ auto as_total(T value) {
  if constexpr (is_real<T>) {
    return static_cast<float64>(value);
  } else if constexpr (T(-1) < T(1)) {
    return static_cast<int64>(value);
  } else {
    return static_cast<uint64>(value);
  }
}

using Total = decltype(as_total(Number()));

}  // namespace tenon::cuda
