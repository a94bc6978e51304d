// Reduce. A block's threads are laid over the inner axis, then over slices of the length, then over
// the outer axis, so that loads are contiguous. Few long results are split among blocks too, and a
// second kernel combines the parts. Floats are summed in float64.

#include "joined.cuh"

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

/// Combines every `step`-th group of `Count` elements of one result, from the `first` group on.
template <int Count>
__device__ Total accumulate(const ReduceArguments& a, const Before& before, Index start,
                            Index first, Index step) {
  Total total = identity(a.kind);
#pragma unroll(Count == 1 ? 4 : 1)
  for (Index i = first * Count; i < a.length; i += step * Count) {
    const Lanes<Element, Count> lanes = take<Count>(a.input, before, start + i * a.inner);
#pragma unroll
    for (int j = 0; j < Count; ++j) {
      total = combine(a.kind, total, widen(lanes.at[j]));
    }
  }
  return total;
}

__device__ void store(const ReduceArguments& a, const After& after, Index result, Total total) {
  const bool is_mean = a.kind == Reduction::mean;
  const Total value = is_mean ? op_divide(total, static_cast<Total>(a.length)) : total;
  give<1>(a.output, after, result, {{convert<Element>(value)}});
}

extern "C" __global__ void __launch_bounds__(block_threads)
    reduce(const __grid_constant__ ReduceArguments a, const __grid_constant__ Before before,
           const __grid_constant__ After after) {
  await_earlier_kernels();
  __shared__ Total totals[block_threads];
  const int outer_threads = a.column_threads * a.slices;
  const int slice = threadIdx.x % outer_threads / a.column_threads;
  const Index column_blocks = (a.inner + a.column_threads - 1) / a.column_threads;
  for (Index task = blockIdx.x; task < a.tasks; task += gridDim.x) {
    const Index split = task % a.splits;
    const Index place = task / a.splits;
    const Index column = place % column_blocks * a.column_threads + threadIdx.x % a.column_threads;
    const Index outer =
        place / column_blocks * (block_threads / outer_threads) + threadIdx.x / outer_threads;
    const bool exists = outer < a.outer && column < a.inner;
    const Index start = outer * a.length * a.inner + column;
    const Index first = exists ? split * a.slices + slice : a.length;
    const Index step = Index{a.splits} * a.slices;
    Total total = a.is_wide ? accumulate<wide_lanes>(a, before, start, first, step)
                            : accumulate<1>(a, before, start, first, step);
    for (int half = a.slices / 2; half > 0; half /= 2) {
      totals[threadIdx.x] = total;
      __syncthreads();
      if (slice < half) {
        total = combine(a.kind, total, totals[threadIdx.x + half * a.column_threads]);
      }
      __syncthreads();
    }
    const Index result = outer * a.inner + column;
    if (exists && slice == 0 && a.splits > 1) {
      static_cast<Total*>(a.parts)[result * a.splits + split] = total;
    } else if (exists && slice == 0) {
      store(a, after, result, total);
    }
  }
}

/// A warp for each result.
extern "C" __global__ void combine_parts(const __grid_constant__ ReduceArguments a,
                                         const __grid_constant__ Before before,
                                         const __grid_constant__ After after) {
  await_earlier_kernels();
  const auto both = [&](Total left, Total right) { return combine(a.kind, left, right); };
  for (Index result = warp_index(); result < a.outer * a.inner; result += warp_count()) {
    Total total = identity(a.kind);
    for (int split = lane(); split < a.splits; split += warp_threads) {
      total = both(total, static_cast<const Total*>(a.parts)[result * a.splits + split]);
    }
    total = across_warp(total, both);
    if (lane() == 0) {
      store(a, after, result, total);
    }
  }
}

}  // namespace tenon::cuda
