// Normalize and Softmax. A power of two of threads, up to a block, shares each row. They hold its
// start in registers, so a row of up to `held` loads a thread is read only once.

#include "cuda/elementwise/joined.cuh"
#include "cuda/tiles/copies.cuh"

namespace tenon::cuda {

template <int Count>
class Row {
 public:
  /// A row past the last is empty, and its threads only keep the block's barriers company.
  __device__ Row(const RowArguments& a, const Before& before, Index number)
      : a_(a),
        before_(before),
        start_(number * a.length),
        length_(number < a.rows ? a.length : 0),
        first_(threadIdx.x % a.row_threads * Count),
        step_(a.row_threads.value * Count) {
#pragma unroll
    for (int i = 0; i < held_loads; ++i) {
      if (first_ + i * step_ < length_) {
        held_[i] = take<Count>(a.input, before, start_ + first_ + i * step_);
      }
    }
    if (first_ < length_) {
      first_scales_ = parameters(a.scale, first_);
      first_biases_ = parameters(a.bias, first_);
    }
  }

  /// Folds term(x) of the row's elements, and gives the result to all its threads.
  template <typename Term, typename Combine>
  __device__ __forceinline__ Number fold(Number total, Term term, Combine combine) const {
    for_own([&](Index, const Lanes<Element, Count>& lanes) {
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        total = combine(total, static_cast<Number>(term(widen(lanes.at[i]))));
      }
    });
    return across_threads(total, combine);
  }

  template <typename Term>
  __device__ __forceinline__ Number sum(Term term) const {
    return fold(0, term, [](Number left, Number right) { return left + right; });
  }

  /// Stores formula(x) * scale + bias.
  template <typename Formula>
  __device__ __forceinline__ void finish(const After& after, Formula formula) const {
    for_own([&](Index column, Lanes<Element, Count> lanes) {
      const Lanes<Element, Count> scales =
          column == first_ ? first_scales_ : parameters(a_.scale, column);
      const Lanes<Element, Count> biases =
          column == first_ ? first_biases_ : parameters(a_.bias, column);
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        const Number scale = a_.scale == nullptr ? 1 : widen(scales.at[i]);
        lanes.at[i] = convert<Element>(formula(widen(lanes.at[i])) * scale + widen(biases.at[i]));
      }
      give(a_.output, after, start_ + column, lanes);
    });
  }

 private:
  template <typename Visitor>
  __device__ __forceinline__ void for_own(Visitor visit) const {
#pragma unroll
    for (int i = 0; i < held_loads; ++i) {
      if (first_ + i * step_ < length_) {
        visit(first_ + i * step_, held_[i]);
      }
    }
#pragma unroll 1
    for (Index column = first_ + held_loads * step_; column < length_; column += step_) {
      visit(column, take<Count>(a_.input, before_, start_ + column));
    }
  }

  template <typename Combine>
  __device__ Number across_threads(Number value, Combine combine) const {
    const int threads = a_.row_threads.value;
#pragma unroll
    for (int distance = 1; distance < warp_threads; distance *= 2) {
      if (distance < threads) {
        value = combine(value, __shfl_xor_sync(whole_warp, value, distance));
      }
    }
    if (threads <= warp_threads) {
      return value;
    }
    __shared__ Number by_warp[block_threads / warp_threads];
    const int warps = threads / warp_threads;
    const int first_warp = threadIdx.x / warp_threads & -warps;
    __syncthreads();
    if (lane() == 0) {
      by_warp[threadIdx.x / warp_threads] = value;
    }
    __syncthreads();
    value = by_warp[first_warp];
    for (int warp = 1; warp < warps; ++warp) {
      value = combine(value, by_warp[first_warp + warp]);
    }
    return value;
  }

  /// Zeros if they are left out.
  __device__ static Lanes<Element, Count> parameters(const void* memory, Index column) {
#ifdef SOFTMAX
    return {};
#else
    return load_optional<Element, Count>(memory, column);
#endif
  }

  const RowArguments& a_;
  const Before& before_;
  Index start_;
  Index length_;
  int first_;
  int step_;
  Lanes<Element, Count> held_[held_loads];
  /// Loaded early, since with few rows the wait for them would show.
  Lanes<Element, Count> first_scales_;
  Lanes<Element, Count> first_biases_;
};

/// Of a row that is multiplied by `unit`.
struct Moments {
  Number unit;
  /// The mean is held in two parts. The second is what rounding the first lost.
  Number mean = 0;
  Number lost = 0;
  /// With epsilon.
  Number variance = 0;

  __device__ Number centered(Number x) const { return x * unit - mean - lost; }
};

template <int Count>
__device__ __forceinline__ Moments moments_of(const RowArguments& a, const Row<Count>& row,
                                              Number unit) {
  Moments moments{unit};
  const auto centered = [&](Number x) { return moments.centered(x); };
  if (a.centered) {
    moments.mean = row.sum(centered) / a.length;
    if constexpr (same<Element, Number>) {
      moments.lost = row.sum(centered) / a.length;
    }
  }
  const Number squares = row.sum([&](Number x) { return centered(x) * centered(x); });
  moments.variance = squares / a.length + a.epsilon * unit * unit;
  return moments;
}

template <int Count>
__device__ __forceinline__ void normalize(const RowArguments& a, const Row<Count>& row,
                                          const After& after) {
  Moments moments{1};
#pragma unroll 1
  for (bool may_repeat = same<Number, float> && !same<Element, float16>;; may_repeat = false) {
    moments = moments_of(a, row, moments.unit);
    // Squares that do not fit a float are summed again in another unit.
    const bool is_tiny = moments.variance < 0x1p-100F && fabs(moments.mean) < 1;
    const Number unit = !isfinite(moments.variance) ? 0x1p-80F : is_tiny ? 0x1p80F : 1;
    if (!may_repeat || !(a.row_threads.value > warp_threads ? __syncthreads_or(unit != 1)
                                                            : __any_sync(whole_warp, unit != 1))) {
      break;
    }
    moments.unit = unit;
  }
  const Number factor = 1 / sqrt(moments.variance);
  row.finish(after, [&](Number x) { return moments.centered(x) * factor; });
}

template <int Count>
__device__ __forceinline__ void softmax(const RowArguments& a, const Row<Count>& row,
                                        const After& after) {
  // This passes over NaN, which reaches the results through the sum instead.
  const Number largest = row.fold(
      lowest(), [](Number x) { return x; },
      [](Number left, Number right) { return fmax(left, right); });
  // The largest weights are exactly 1, and are counted apart so that log1p sees the others whole.
  const Number ties = row.sum([&](Number x) { return x - largest == 0 ? 1 : 0; });
  const Number rest = row.sum([&](Number x) { return x - largest == 0 ? 0 : exp(x - largest); });
  const Number log_total = log1p(ties - 1 + rest);
  const Number factor = 1 / (ties + rest);
  row.finish(after, [&](Number x) {
    return a.logarithm ? x - largest - log_total : exp(x - largest) * factor;
  });
}

template <int Count>
__device__ __forceinline__ void run_rows(const RowArguments& a, const Before& before,
                                         const After& after) {
  const int block_rows = block_threads / a.row_threads;
  for (Index first = Index{blockIdx.x} * block_rows; first < a.rows;
       first += Index{gridDim.x} * block_rows) {
    const Row<Count> row(a, before, first + threadIdx.x / a.row_threads);
#ifdef SOFTMAX
    softmax(a, row, after);
#else
    normalize(a, row, after);
#endif
  }
}

/// The seldom second round of a norm would otherwise cost a block on each multiprocessor.
extern "C" __global__ void __launch_bounds__(block_threads, !same<Number, float>                ? 1
                                                            : wide_lanes * sizeof(Element) > 16 ? 2
                                                            : has_before                        ? 3
                                                                                                : 4)
    by_rows(const __grid_constant__ RowArguments a, const __grid_constant__ Before before,
            const __grid_constant__ After after) {
  // In a large model these have left the cache since the last run.
  constexpr int line_elements = 128 / sizeof(Element);
  if (const Index column = thread_index() * line_elements; column < a.length) {
    if (a.scale != nullptr) {
      prefetch_to_l2(static_cast<const Element*>(a.scale) + column);
    }
    if (a.bias != nullptr) {
      prefetch_to_l2(static_cast<const Element*>(a.bias) + column);
    }
  }
  pdl_launch_then_wait();
  if (a.is_wide) {
    run_rows<wide_lanes>(a, before, after);
  } else {
    run_rows<1>(a, before, after);
  }
}

}  // namespace tenon::cuda
