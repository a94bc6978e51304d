// The gradient of Normalize, and the two halves of a cross-entropy. Every sum is split in one fixed
// way, so no result depends on timing.

#include "cuda/elementwise/joined.cuh"
#include "cuda/training/training_parameters.h"

namespace tenon::cuda {

/// Calls visit(column, LaneCount) for one of `threads` threads' share of a row.
template <typename Visitor>
__device__ __forceinline__ void for_own_columns(Index length, int thread, int threads,
                                                Visitor visit) {
  const Index wide_length = length / wide_lanes * wide_lanes;
#pragma unroll 2
  for (Index column = thread * wide_lanes; column < wide_length; column += threads * wide_lanes) {
    visit(column, LaneCount<wide_lanes>());
  }
  if (wide_length + thread < length) {
    visit(wide_length + thread, LaneCount<1>());
  }
}

template <int Count>
__device__ __forceinline__ Lanes<Number, Count> load_numbers(const void* memory, Index offset) {
  const auto stored = load_lanes<Count>(static_cast<const Element*>(memory) + offset);
  Lanes<Number, Count> numbers;
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    numbers.at[i] = widen(stored.at[i]);
  }
  return numbers;
}

template <int Count>
__device__ __forceinline__ Lanes<Number, Count> load_scales(const void* scale, Index column) {
  const auto stored = load_optional<Element, Count>(scale, column);
  Lanes<Number, Count> numbers;
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    numbers.at[i] = scale == nullptr ? 1 : widen(stored.at[i]);
  }
  return numbers;
}

/// With n = (x - mean) * factor and g = gradient * scale, x's is (g - shift - n * slope) * factor.
struct RowMoments {
  Number mean;
  Number factor;
  Number shift;
  Number slope;
};

/// For a whole warp. If a program makes the result's gradient, this runs it and stores that.
__device__ __forceinline__ RowMoments moments_of(const NormGradientArguments& a,
                                                 const Before& before, Index start) {
  Number sum = 0;
  if (a.centered) {
    for_own_columns(a.length, lane(), warp_threads, [&](Index column, auto count) {
      for (const Number x : load_numbers<count.value>(a.input, start + column).at) {
        sum += x;
      }
    });
  }
  const Number mean = warp_sum(sum) / a.length;
  Number squares = 0;
  Number gradients = 0;
  Number products = 0;
  for_own_columns(a.length, lane(), warp_threads, [&](Index column, auto count) {
    const auto x = load_numbers<count.value>(a.input, start + column);
    const auto gradient = take<count.value>(a.gradient, before, start + column);
    const auto scales = load_scales<count.value>(a.scale, column);
#pragma unroll
    for (int i = 0; i < count.value; ++i) {
      const Number centered = x.at[i] - mean;
      squares += centered * centered;
      const Number scaled = widen(gradient.at[i]) * scales.at[i];
      gradients += scaled;
      products += scaled * centered;
    }
  });
  const Number factor = 1 / sqrt(warp_sum(squares) / a.length + a.epsilon);
  return {mean, factor, a.centered ? warp_sum(gradients) / a.length : 0,
          warp_sum(products) * factor / a.length};
}

/// Some columns of a group of rows.
template <int Count>
__device__ __forceinline__ void differentiate_columns(const NormGradientArguments& a,
                                                      const RowMoments* moments, Index group,
                                                      Index column) {
  const auto scales = load_scales<Count>(a.scale, column);
  Lanes<Number, Count> of_scale{};
  Lanes<Number, Count> of_bias{};
  const int rows = min(Index{norm_block_rows}, a.rows - group * norm_block_rows);
#pragma unroll 2
  for (int row = 0; row < rows; ++row) {
    const Index offset = (group * norm_block_rows + row) * a.length + column;
    const auto x = load_numbers<Count>(a.input, offset);
    const auto gradient = load_numbers<Count>(a.gradient, offset);
    const auto [mean, factor, shift, slope] = moments[row];
    Lanes<Element, Count> results;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const Number normalized = (x.at[i] - mean) * factor;
      of_scale.at[i] += gradient.at[i] * normalized;
      of_bias.at[i] += gradient.at[i];
      results.at[i] =
          convert<Element>((gradient.at[i] * scales.at[i] - shift - normalized * slope) * factor);
    }
    store_lanes(static_cast<Element*>(a.of_input) + offset, results);
  }
  Number* parts = static_cast<Number*>(a.parts) + 2 * group * a.length + column;
  store_lanes(parts, of_scale);
  store_lanes(parts + a.length, of_bias);
}

/// First each warp measures a row. Then threads take columns, and find the rows in the cache.
extern "C" __global__ void __launch_bounds__(block_threads)
    norm_gradient(const __grid_constant__ NormGradientArguments a,
                  const __grid_constant__ Before before) {
  pdl_launch_then_wait();
  __shared__ RowMoments moments[norm_block_rows];
  for (Index group = blockIdx.x; group * norm_block_rows < a.rows; group += gridDim.x) {
    const int warp = threadIdx.x / warp_threads;
    if (const Index row = group * norm_block_rows + warp; row < a.rows) {
      moments[warp] = moments_of(a, before, row * a.length);
    }
    __syncthreads();
    for_own_columns(a.length, threadIdx.x, block_threads, [&](Index column, auto count) {
      differentiate_columns<count.value>(a, moments, group, column);
    });
    __syncthreads();
  }
}

extern "C" __global__ void __launch_bounds__(block_threads)
    sum_norm_parts(const __grid_constant__ NormGradientArguments a) {
  pdl_launch_then_wait();
  constexpr int slices = block_threads / summed_columns;
  __shared__ Number by_slice[slices][summed_columns];
  const Index groups = (a.rows + norm_block_rows - 1) / norm_block_rows;
  const int slice = threadIdx.x / summed_columns;
  const int place = threadIdx.x % summed_columns;
  for (Index first = Index{blockIdx.x} * summed_columns; first < 2 * a.length;
       first += Index{gridDim.x} * summed_columns) {
    const Index column = first + place;
    Number sum = 0;
    if (column < 2 * a.length) {
#pragma unroll 8
      for (Index group = slice; group < groups; group += slices) {
        sum += static_cast<const Number*>(a.parts)[2 * group * a.length + column];
      }
    }
    by_slice[slice][place] = sum;
    __syncthreads();
    void* output = column < a.length ? a.of_scale : a.of_bias;
    if (slice == 0 && column < 2 * a.length && output != nullptr) {
      for (int other = 1; other < slices; ++other) {
        sum += by_slice[other][place];
      }
      static_cast<Element*>(output)[column < a.length ? column : column - a.length] =
          convert<Element>(sum);
    }
    __syncthreads();
  }
}

/// The quick form is good to more digits than a half type has.
__device__ inline Number exponential(Number x) {
  return same<Element, Number> ? exp(x) : __expf(x);
}

/// sum(exp(x)) is exp(largest) * sum.
struct ScaledSum {
  /// It is finite, so that a difference of two is never NaN.
  Number largest = same<Number, float64> ? -1.7e308 : -3.4028234e38F;
  Number sum = 0;

  __device__ void raise_to(Number bound) {
    if (bound > largest) {
      sum *= exponential(largest - bound);
      largest = bound;
    }
  }

  __device__ void gather_from_warp() {
    raise_to(across_warp(largest, [](Number left, Number right) { return fmax(left, right); }));
    sum = warp_sum(sum);
  }
};

/// A block reads a row once.
extern "C" __global__ void __launch_bounds__(block_threads)
    log_sum_exp(const __grid_constant__ CrossEntropyArguments a) {
  pdl_wait_then_launch();
  constexpr int warps = block_threads / warp_threads;
  __shared__ Number by_warp[2][warps];
  for (Index row = blockIdx.x; row < a.rows; row += gridDim.x) {
    ScaledSum total;
    for_own_columns(a.length, threadIdx.x, block_threads, [&](Index column, auto count) {
      const auto scores = load_numbers<count.value>(a.scores, row * a.score_stride + column);
      Number largest = total.largest;
      for (const Number score : scores.at) {
        largest = fmax(largest, score);
      }
      total.raise_to(largest);
      for (const Number score : scores.at) {
        total.sum += exponential(score - largest);
      }
    });
    total.gather_from_warp();
    if (lane() == 0) {
      by_warp[0][threadIdx.x / warp_threads] = total.largest;
      by_warp[1][threadIdx.x / warp_threads] = total.sum;
    }
    __syncthreads();
    total = lane() < warps ? ScaledSum{by_warp[0][lane()], by_warp[1][lane()]} : ScaledSum();
    total.gather_from_warp();
    if (threadIdx.x == 0) {
      static_cast<Number*>(a.log_sums)[row] = total.largest + log(total.sum);
    }
    __syncthreads();
  }
}

/// A row that is ignored, as most of a masked language model's are, is not read.
extern "C" __global__ void __launch_bounds__(block_threads)
    cross_entropy_gradient(const __grid_constant__ CrossEntropyArguments a) {
  pdl_wait_then_launch();
  for (Index row = blockIdx.x; row < a.rows; row += gridDim.x) {
    const Number factor = static_cast<const Number*>(a.factors)[row];
    const Number log_sum = static_cast<const Number*>(a.log_sums)[row];
    const Index label = a.labels[row];
    for_own_columns(a.length, threadIdx.x, block_threads, [&](Index column, auto count) {
      Lanes<Element, count.value> results{};
      if (factor != 0) {
        const auto scores = load_numbers<count.value>(a.scores, row * a.score_stride + column);
#pragma unroll
        for (int i = 0; i < count.value; ++i) {
          const Number wanted = label - column == i ? 1 : 0;
          results.at[i] = convert<Element>((exponential(scores.at[i] - log_sum) - wanted) * factor);
        }
      }
      store_lanes(static_cast<Element*>(a.gradient) + row * a.gradient_stride + column, results);
    });
  }
}

}  // namespace tenon::cuda
