// Reduce. A block's threads are laid over the inner axis, then over slices of the length, then over
// the outer axis, so that loads are contiguous. Few long results are split among blocks too, and a
// second kernel combines the parts. Short ones have a thread each. Floats are summed in float64.
// The module defines KIND.

#include "cuda/elementwise/joined.cuh"
#include "cuda/tiles/totals.cuh"

namespace tenon::cuda {

#ifndef KIND
#define KIND 0
#endif
constexpr auto kind = static_cast<Reduction>(KIND);

__device__ inline auto as_fold(Number value) {
  if constexpr (kind == Reduction::minimum || kind == Reduction::maximum) {
    return value;
  } else {
    return as_total(value);
  }
}

using Fold = decltype(as_fold(Number()));

__device__ Fold identity() {
  if (kind == Reduction::minimum || kind == Reduction::maximum) {
    return kind == Reduction::minimum ? highest() : lowest();
  }
  return kind == Reduction::product ? 1 : 0;
}

__device__ Fold combine(Fold left, Fold right) {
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

__device__ void store(const ReduceArguments& a, const After& after, Index result, Fold total) {
  const Fold value =
      kind == Reduction::mean ? op_divide(total, static_cast<Fold>(a.length)) : total;
  give<1>(a.output, after, result, {{convert<Element>(value)}});
}

/// A float32 has room for the sum of a few float16 numbers, which spares most of their conversions.
template <int Results, int Count>
__device__ __forceinline__ void fold_lanes(Fold (&totals)[Results],
                                           const Lanes<Element, Count>& lanes) {
  constexpr bool adds = kind == Reduction::sum || kind == Reduction::mean;
  if constexpr (adds && Results == 1 && same<Element, float16>) {
    float sum = 0;
#pragma unroll
    for (const Element value : lanes.at) {
      sum += widen(value);
    }
    totals[0] += sum;
  } else {
#pragma unroll
    for (int j = 0; j < Count; ++j) {
      totals[j % Results] = combine(totals[j % Results], widen(lanes.at[j]));
    }
  }
}

/// A thread loads `Count` elements at a time: of one result, or of `Results` neighbouring ones.
template <int Count, int Results>
__device__ __forceinline__ void reduce_task(const ReduceArguments& a, const Before& before,
                                            const After& after, Index task, Fold* by_thread) {
  const int outer_threads = a.column_threads * a.slices;
  const int slice = (threadIdx.x & (outer_threads - 1)) >> (__ffs(a.column_threads) - 1);
  const Index place = divided(a.tasks, task, 2);
  const Index split = task - place * a.splits;
  const Index outer_block = divided(a.tasks, place, 1);
  const Index column_block = place - outer_block * a.tasks.sizes[1];
  const Index column =
      (column_block * a.column_threads + (threadIdx.x & (a.column_threads - 1))) * Results;
  const Index outer = (outer_block * block_threads + threadIdx.x) >> (__ffs(outer_threads) - 1);
  const bool exists = outer < a.outer && column < a.inner;

  constexpr int along = Count / Results;
  Fold totals[Results];
#pragma unroll
  for (Fold& total : totals) {
    total = identity();
  }
  // A batch of loads is on its way at once. Those past the end repeat its first.
  constexpr int batch = has_before && Count > 1 ? 2 : 4;
  const Index stride = Index{a.splits} * a.slices * along;
#pragma unroll 1
  for (Index i = (split * a.slices + slice) * along; exists && i < a.length; i += batch * stride) {
    const Index position = (outer * a.length + i) * a.inner + column;
    decltype(request<Count>(a.input, before, 0)) loaded[batch];
#pragma unroll
    for (int n = 0; n < batch; ++n) {
      const Index distance = i + n * stride < a.length ? n * stride : 0;
      loaded[n] = request<Count>(a.input, before, position + distance * a.inner);
    }
#pragma unroll
    for (int n = 0; n < batch; ++n) {
      if (i + n * stride < a.length) {
        const auto lanes = receive<Count>(loaded[n], before, position + n * stride * a.inner);
        fold_lanes(totals, lanes);
      }
    }
  }
#pragma unroll
  for (int j = 0; j < Results; ++j) {
    by_thread[j * block_threads + threadIdx.x] = totals[j];
  }
  for (int half = a.slices / 2; half > 0; half /= 2) {
    __syncthreads();
#pragma unroll
    for (int j = 0; slice < half && j < Results; ++j) {
      Fold* own = by_thread + j * block_threads + threadIdx.x;
      *own = combine(*own, own[half * a.column_threads]);
    }
  }
  __syncthreads();
#pragma unroll 1
  for (int j = slice; exists && j < Results; j += a.slices) {
    const Index result = outer * a.inner + column + j;
    const Fold total = by_thread[j * block_threads + threadIdx.x - slice * a.column_threads];
    if (a.splits > 1) {
      static_cast<Fold*>(a.parts)[result * a.splits + split] = total;
    } else {
      store(a, after, result, total);
    }
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(block_threads)
    reduce(const __grid_constant__ ReduceArguments a, const __grid_constant__ Before before,
           const __grid_constant__ After after) {
  pdl_launch_then_wait();
  __shared__ Fold by_thread[wide_lanes * block_threads];
  for (Index task = blockIdx.x; task < a.tasks.count; task += gridDim.x) {
    if (!a.is_wide) {
      reduce_task<1, 1>(a, before, after, task, by_thread);
    } else if (a.inner == 1) {
      reduce_task<wide_lanes, 1>(a, before, after, task, by_thread);
    } else {
      reduce_task<wide_lanes, wide_lanes>(a, before, after, task, by_thread);
    }
  }
}

/// A thread has a few results, a block apart. Its `tasks` are [outer, inner].
extern "C" __global__ void __launch_bounds__(block_threads)
    reduce_short(const __grid_constant__ ReduceArguments a, const __grid_constant__ Before before,
                 const __grid_constant__ After after) {
  pdl_launch_then_wait();
  for (Index first = Index{blockIdx.x} * block_threads * short_results + threadIdx.x;
       first < a.tasks.count; first += thread_count() * short_results) {
    Index positions[short_results];
    Fold totals[short_results];
#pragma unroll
    for (int i = 0; i < short_results; ++i) {
      const Index result = min(first + i * block_threads, a.tasks.count - 1);
      positions[i] = result + divided(a.tasks, result, 1) * (a.length - 1) * a.inner;
      totals[i] = identity();
    }
#pragma unroll 1
    for (Index offset = 0; offset < a.length * a.inner; offset += a.inner) {
      decltype(request<1>(a.input, before, 0)) loaded[short_results];
#pragma unroll
      for (int i = 0; i < short_results; ++i) {
        loaded[i] = request<1>(a.input, before, positions[i] + offset);
      }
#pragma unroll
      for (int i = 0; i < short_results; ++i) {
        totals[i] =
            combine(totals[i], widen(receive<1>(loaded[i], before, positions[i] + offset).at[0]));
      }
    }
#pragma unroll
    for (int i = 0; i < short_results; ++i) {
      if (first + i * block_threads < a.tasks.count) {
        store(a, after, first + i * block_threads, totals[i]);
      }
    }
  }
}

/// A warp for each result.
extern "C" __global__ void combine_parts(const __grid_constant__ ReduceArguments a,
                                         const __grid_constant__ Before before,
                                         const __grid_constant__ After after) {
  pdl_wait_then_launch();
  for (Index result = warp_index(); result < a.outer * a.inner; result += warp_count()) {
    Fold total = identity();
    for (int split = lane(); split < a.splits; split += warp_threads) {
      total = combine(total, static_cast<const Fold*>(a.parts)[result * a.splits + split]);
    }
    total = across_warp(total, combine);
    if (lane() == 0) {
      store(a, after, result, total);
    }
  }
}

}  // namespace tenon::cuda
