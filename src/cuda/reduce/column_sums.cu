// ColumnMoments, GroupFactors and ColumnSums. A block's threads lie along the columns and then over
// slices of the rows, and blocks split the rows further. A thread sums its own rows in the working
// type. All that follows is in float64, and a second kernel adds the splits up. If BEFORE is
// defined, the struct Before makes the gradient; see column_program_struct().

#include "cuda/tiles/lanes.cuh"
#include "cuda/tiles/numbers.cuh"
#include "cuda/training/training_parameters.h"

namespace tenon::cuda {

#ifndef BEFORE
struct Before {};
constexpr bool is_joined = false;
#else
constexpr bool is_joined = true;
#endif

constexpr int wide_lanes = wide_lanes_of<Element>;
/// How many rows a thread loads before it waits for any.
constexpr int rows_in_flight = 4;

struct TwoSums {
  float64 first;
  float64 second;
};

__device__ inline TwoSums operator+(TwoSums left, TwoSums right) {
  return {left.first + right.first, left.second + right.second};
}

__device__ inline Index image_of_block(const ColumnArguments& a) {
  return blockIdx.x / (a.column_blocks * a.splits);
}

/// Calls add(row) for a thread's rows, and returns how many there were.
template <int Unrolled, typename Add>
__device__ __forceinline__ int for_own_rows(const ColumnArguments& a, Index first_row, Add add) {
  int count = 0;
#pragma unroll Unrolled
  for (Index row = first_row; row < a.rows;
       row += Index{a.splits} * (block_threads / a.column_threads)) {
    add(row);
    ++count;
  }
  return count;
}

/// So that a large mean costs no digits, a thread sums its rows less its own first one, and gives
/// sums that are less the very first.
template <typename Sum>
struct Moments {
  template <int Count>
  __device__ __forceinline__ static void sum(const ColumnArguments& a, const Before&,
                                             Index first_row, Index column,
                                             TwoSums (&results)[Count]) {
    const Element* values =
        static_cast<const Element*>(a.values) + image_of_block(a) * a.rows * a.columns + column;
    const auto origin = load_lanes<Count>(values);
    const auto first = load_lanes<Count>(values + first_row * a.columns);
    Sum sums[Count] = {};
    Sum squares[Count] = {};
    const int rows = for_own_rows<rows_in_flight>(a, first_row, [&](Index row) {
      const auto lanes = load_lanes<Count>(values + row * a.columns);
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        const Sum distance = Sum{widen(lanes.at[i])} - widen(first.at[i]);
        sums[i] += distance;
        squares[i] += distance * distance;
      }
    });
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const float64 shift = float64{widen(first.at[i])} - widen(origin.at[i]);
      const float64 sum = sums[i] + shift * rows;
      results[i] = {sum, squares[i] + shift * (sum + sums[i])};
    }
  }
};

struct GradientSums {
  template <int Count>
  __device__ __forceinline__ static void sum(const ColumnArguments& a, const Before& before,
                                             Index first_row, Index column,
                                             TwoSums (&results)[Count]) {
    const auto means = load_lanes<Count>(static_cast<const Number*>(a.means) + column);
    Number sums[Count] = {};
    Number products[Count] = {};
#ifdef BEFORE
    const auto held = before.hold<Count>(column);
#endif
    for_own_rows<1>(a, first_row, [&](Index row) {
      const Index position = row * a.columns + column;
      const auto values = load_lanes<Count>(static_cast<const Element*>(a.values) + position);
#ifdef BEFORE
      const auto gradients = before.compute<Count>(before.fetch<Count>(held, position));
      before.store(position, gradients);
#else
      const auto gradients = load_lanes<Count>(static_cast<const Element*>(a.gradient) + position);
#endif
#pragma unroll
      for (int i = 0; i < Count; ++i) {
        sums[i] += widen(gradients.at[i]);
        products[i] += widen(gradients.at[i]) * (widen(values.at[i]) - means.at[i]);
      }
    });
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      results[i] = {sums[i], products[i]};
    }
  }
};

template <typename Kind, int Count>
__device__ __forceinline__ void sum_block(const ColumnArguments& a, const Before& before,
                                          TwoSums* by_thread) {
  const int slices = block_threads / a.column_threads;
  const int split = blockIdx.x / a.column_blocks % a.splits;
  const Index block_column = Index{blockIdx.x % a.column_blocks} * a.column_threads * Count;
  const Index column = block_column + threadIdx.x % a.column_threads * Count;
  const Index first_row = Index{split} * slices + threadIdx.x / a.column_threads;
  TwoSums own[Count] = {};
  if (column < a.columns && first_row < a.rows) {
    Kind::sum(a, before, first_row, column, own);
  }
#pragma unroll
  for (int i = 0; i < Count; ++i) {
    by_thread[i * block_threads + threadIdx.x] = own[i];
  }
  __syncthreads();
  for (int item = threadIdx.x; item < a.column_threads * Count; item += block_threads) {
    const int thread = item % a.column_threads;
    const int i = item / a.column_threads;
    TwoSums total{};
    for (int slice = 0; slice < slices; ++slice) {
      total = total + by_thread[i * block_threads + slice * a.column_threads + thread];
    }
    if (const Index result = block_column + thread * Count + i; result < a.columns) {
      static_cast<TwoSums*>(a.parts)[(image_of_block(a) * a.columns + result) * a.splits + split] =
          total;
    }
  }
}

template <typename Kind>
__device__ __forceinline__ void sum_columns(const ColumnArguments& a, const Before& before) {
  pdl_wait_then_launch();
  __shared__ TwoSums by_thread[wide_lanes * block_threads];
  if (a.is_wide) {
    sum_block<Kind, wide_lanes>(a, before, by_thread);
  } else {
    sum_block<Kind, 1>(a, before, by_thread);
  }
}

#ifndef BEFORE
extern "C" __global__ void __launch_bounds__(block_threads, column_blocks_at_once(is_joined))
    column_moments(const __grid_constant__ ColumnArguments a,
                   const __grid_constant__ Before before) {
  sum_columns<Moments<Number>>(a, before);
}

/// Only float16 is sure to have squares that fit a float32.
extern "C" __global__ void __launch_bounds__(block_threads, column_blocks_at_once(is_joined))
    group_moments(const __grid_constant__ ColumnArguments a,
                  const __grid_constant__ Before before) {
  if constexpr (same<Element, float16>) {
    sum_columns<Moments<float32>>(a, before);
  } else {
    sum_columns<Moments<float64>>(a, before);
  }
}

/// A block of up to 8 warps for each group. Its sums are less the group's very first element.
extern "C" __global__ void add_group_parts(const __grid_constant__ ColumnArguments a) {
  pdl_launch_then_wait();
  __shared__ TwoSums by_warp[block_threads / warp_threads];
  const Index first = blockIdx.x * a.group;
  const Index origins = first / a.columns * a.rows * a.columns + first % a.columns;
  const float64 origin = read(a.values, origins);
  TwoSums total{};
#pragma unroll 4
  for (int item = threadIdx.x; item < a.group * a.splits; item += blockDim.x) {
    const TwoSums part = static_cast<const TwoSums*>(a.parts)[first * a.splits + item];
    const float64 shift = read(a.values, origins + item / a.splits) - origin;
    const float64 shifted = item % a.splits == 0 ? shift * a.rows : 0;
    total = total + TwoSums{part.first + shifted, part.second + shift * (2 * part.first + shifted)};
  }
  total = {warp_sum(total.first), warp_sum(total.second)};
  if (lane() == 0) {
    by_warp[threadIdx.x / warp_threads] = total;
  }
  __syncthreads();
  total = {};
  for (int warp = 0; warp < blockDim.x / warp_threads; ++warp) {
    total = total + by_warp[warp];
  }
  const float64 mean = total.first / (a.rows * a.group);
  const float64 variance = op_maximum(total.second / (a.rows * a.group) - mean * mean, 0.0);
  for (Index column = first + threadIdx.x; column < first + a.group; column += blockDim.x) {
    const Index parameter = column % a.columns / (a.is_by_group ? a.group : 1);
    const float64 factor = read(a.scale, parameter) * rsqrt(variance + a.epsilon);
    const float64 center = origin + mean;
    const bool has_centers = a.outputs[2] != nullptr;
    static_cast<Number*>(a.outputs[0])[column] = factor;
    static_cast<Number*>(a.outputs[1])[column] =
        read(a.bias, parameter) - (has_centers ? 0 : center * factor);
    if (has_centers) {
      static_cast<Number*>(a.outputs[2])[column] = center;
    }
  }
}
#endif

extern "C" __global__ void __launch_bounds__(block_threads, column_blocks_at_once(is_joined))
    column_sums(const __grid_constant__ ColumnArguments a, const __grid_constant__ Before before) {
  sum_columns<GradientSums>(a, before);
}

/// A warp for each column.
extern "C" __global__ void add_column_parts(const __grid_constant__ ColumnArguments a) {
  pdl_launch_then_wait();
  for (Index column = warp_index(); column < a.columns; column += warp_count()) {
    TwoSums total{};
#pragma unroll 4
    for (int split = lane(); split < a.splits; split += warp_threads) {
      total = total + static_cast<const TwoSums*>(a.parts)[column * a.splits + split];
    }
    total = {warp_sum(total.first), warp_sum(total.second)};
    if (a.means == nullptr) {
      const float64 mean = total.first / a.rows;
      total = {read(a.values, column) + mean, op_maximum(total.second / a.rows - mean * mean, 0.0)};
    }
    if (lane() == 0) {
      static_cast<Number*>(a.outputs[0])[column] = total.first;
      static_cast<Number*>(a.outputs[1])[column] = total.second;
    }
  }
}

}  // namespace tenon::cuda
