// Reduce: a warp for each result when its elements are neighbours, and a thread for each otherwise,
// so that loads are contiguous either way. Floats are summed in float64.

#include "grid.cuh"
#include "numbers.cuh"

namespace tenon::cuda {

template <typename T>
__device__ auto as_total(T value) {
  if constexpr (is_real<T>) {
    return static_cast<float64>(value);
  } else if constexpr (same<T, uint64>) {
    return value;
  } else {
    return static_cast<int64>(value);
  }
}

using Total = decltype(as_total(Number()));

__device__ Total identity(Reduction kind) {
  if (kind == Reduction::minimum || kind == Reduction::maximum) {
    return kind == Reduction::minimum ? highest() : lowest();
  }
  return kind == Reduction::product ? 1 : 0;
}

__device__ Total combine(Reduction kind, Total left, Total right) {
  switch (kind) {
    case Reduction::minimum:
      return op_minimum(left, right);
    case Reduction::maximum:
      return op_maximum(left, right);
    case Reduction::product:
      return op_multiply(left, right);
    default:
      return op_add(left, right);
  }
}

/// Combines every `step`-th element of one result, from the `first` on.
__device__ Total accumulate(const ReduceArguments& a, Index result, Index first, Index step) {
  const Index start = result / a.inner * a.length * a.inner + result % a.inner;
  Total total = identity(a.kind);
  for (Index i = first; i < a.length; i += step) {
    total = combine(a.kind, total, read(a.input, start + i * a.inner));
  }
  return total;
}

__device__ void store(const ReduceArguments& a, Index result, Total total) {
  const bool is_mean = a.kind == Reduction::mean;
  write(a.output, result, is_mean ? op_divide(total, static_cast<Total>(a.length)) : total);
}

extern "C" __global__ void reduce_rows(const __grid_constant__ ReduceArguments a) {
  await_earlier_kernels();
  for (Index result = warp_index(); result < a.outer; result += warp_count()) {
    const Total total =
        across_warp(accumulate(a, result, lane(), warp_threads),
                    [&](Total left, Total right) { return combine(a.kind, left, right); });
    if (lane() == 0) {
      store(a, result, total);
    }
  }
}

extern "C" __global__ void reduce_columns(const __grid_constant__ ReduceArguments a) {
  await_earlier_kernels();
  for (Index result = thread_index(); result < a.outer * a.inner; result += thread_count()) {
    store(a, result, accumulate(a, result, 0, 1));
  }
}

}  // namespace tenon::cuda
