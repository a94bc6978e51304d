// Normalize, Softmax and Attention: a warp for each row.

#include "grid.cuh"
#include "numbers.cuh"

namespace tenon::cuda {

/// The sum of term(i) for i below `length`, in every lane.
template <typename Term>
__device__ Number sum_of(Index length, Term term) {
  Number total = 0;
  for (Index i = lane(); i < length; i += warp_threads) {
    total += term(i);
  }
  return warp_sum(total);
}

/// It passes over NaN, which reaches the results through the sum instead.
__device__ Number warp_max(Number value) {
  return across_warp(value, [](Number left, Number right) { return fmax(left, right); });
}

extern "C" __global__ void normalize(const __grid_constant__ NormalizeArguments a) {
  for (Index row = warp_index(); row < a.rows; row += warp_count()) {
    // The mean is held in two parts. The second is what rounding the first lost.
    Number mean = 0;
    Number lost = 0;
    const auto centered = [&](Index i) { return read(a.input, row * a.length + i) - mean - lost; };
    if (a.centered) {
      mean = sum_of(a.length, centered) / a.length;
      lost = sum_of(a.length, centered) / a.length;
    }
    const Number variance =
        sum_of(a.length, [&](Index i) { return centered(i) * centered(i); }) / a.length;
    const Number factor = 1 / sqrt(variance + a.epsilon);
    for (Index i = lane(); i < a.length; i += warp_threads) {
      const Number scale = a.scale == nullptr ? 1 : read(a.scale, i);
      const Number bias = a.bias == nullptr ? 0 : read(a.bias, i);
      write(a.output, row * a.length + i, centered(i) * factor * scale + bias);
    }
  }
}

extern "C" __global__ void softmax(const __grid_constant__ SoftmaxArguments a) {
  for (Index row = warp_index(); row < a.rows; row += warp_count()) {
    Number largest = lowest();
    for (Index i = lane(); i < a.length; i += warp_threads) {
      largest = fmax(largest, read(a.input, row * a.length + i));
    }
    largest = warp_max(largest);
    const auto shifted = [&](Index i) { return read(a.input, row * a.length + i) - largest; };
    // The largest weights are exactly 1, and are counted apart so that log1p sees the others whole.
    const Number ties = sum_of(a.length, [&](Index i) { return shifted(i) == 0 ? 1 : 0; });
    const Number rest =
        sum_of(a.length, [&](Index i) { return shifted(i) == 0 ? 0 : exp(shifted(i)); });
    const Number log_total = log1p(ties - 1 + rest);
    for (Index i = lane(); i < a.length; i += warp_threads) {
      write(a.output, row * a.length + i,
            a.logarithm ? shifted(i) - log_total : exp(shifted(i)) / (ties + rest));
    }
  }
}

/// Where the operands of one query start.
struct QueryRow {
  Index query;
  Index keys;
  Index values;
  Index mask;
};

__device__ Number score_of(const AttentionArguments& a, const QueryRow& row, Index key) {
  if (key >= a.keys) {
    return lowest();
  }
  Number dot = 0;
  for (Index d = 0; d < a.depth; ++d) {
    dot +=
        read(a.query.data, row.query + d) * read(a.key.data, row.keys + key * a.key.strides[2] + d);
  }
  return dot * a.scale + (a.mask.data == nullptr ? 0 : read(a.mask.data, row.mask + key));
}

/// The warp walks the keys 32 at a time. Each lane scores one key, and then sums its own columns of
/// the values. The softmax is a running one: when the maximum grows, the sums so far are rescaled.
extern "C" __global__ void attention(const __grid_constant__ AttentionArguments a) {
  constexpr int lane_columns = attention_columns / warp_threads;
  const Index parts = (a.value_depth + attention_columns - 1) / attention_columns;
  for (Index task = warp_index(); task < a.rows.count * parts; task += warp_count()) {
    const Index index = task / parts;
    const Index head = index / a.rows.sizes[2];
    const Index first_column = task % parts * attention_columns + lane();
    const QueryRow row{offset_at(a.rows, a.query, index), offset_at(a.rows, a.key, head, 2),
                       offset_at(a.rows, a.value, head, 2), offset_at(a.rows, a.mask, index)};
    Number largest = lowest();
    Number total = 0;
    Number sums[lane_columns] = {};
    for (Index first_key = 0; first_key < a.keys; first_key += warp_threads) {
      const Number score = score_of(a, row, first_key + lane());
      const Number previous = largest;
      largest = fmax(largest, warp_max(score));
      // While every key so far is masked, subtracting -infinity would give NaN.
      const Number base = largest == lowest() ? 0 : largest;
      const Number rescale = exp(previous - base);
      const Number weight = exp(score - base);
      total = total * rescale + warp_sum(weight);
#pragma unroll
      for (int c = 0; c < lane_columns; ++c) {
        sums[c] *= rescale;
      }
      for (int k = 0; k < warp_threads && first_key + k < a.keys; ++k) {
        const Number key_weight = __shfl_sync(whole_warp, weight, k);
        const Index start = row.values + (first_key + k) * a.value.strides[2];
#pragma unroll
        for (int c = 0; c < lane_columns; ++c) {
          const Index column = first_column + c * warp_threads;
          sums[c] += column < a.value_depth ? key_weight * read(a.value.data, start + column) : 0;
        }
      }
    }
    const bool is_zero = a.keys == 0 || (a.nan_weights_to_zero && !(total > 0));
#pragma unroll
    for (int c = 0; c < lane_columns; ++c) {
      const Index column = first_column + c * warp_threads;
      if (column < a.value_depth) {
        write(a.output.data, offset_at(a.rows, a.output, index) + column,
              is_zero ? 0 : sums[c] / total);
      }
    }
  }
}

}  // namespace tenon::cuda
