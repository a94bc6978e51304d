#pragma once

// Attention for one query, by one whole warp, which reads only the keys that the query sees.
//
// It is all of attention_plain.cu. The tiled kernels multiply the values that a query does not see
// by a weight of 0, which lets a NaN through, so they repeat with it the queries that may be
// spoiled.

#include "cuda/attention/row_lengths.cuh"

namespace tenon::cuda {

/// Whether the entries list the block of this lane's key. The warp's keys lie in two blocks at
/// most.
__device__ inline bool is_listed(const AttentionArguments& a, Range entries, int first_key) {
  unsigned halves = 0;
  for (int entry = entries.begin + lane(); entry < entries.end; entry += warp_threads) {
    const int column = a.block_columns[entry];
    if (is_block(a, column)) {
      halves |= column == first_key >> a.block_shift ? 1 : 0;
      halves |= column == (first_key + 16) >> a.block_shift ? 2 : 0;
    }
  }
  halves = across_warp(halves, [](unsigned left, unsigned right) { return left | right; });
  return (halves >> lane() / 16 & 1) != 0;
}

/// A key or a value. The new ones are read from where they came, since other warps may still be
/// writing them into the cache.
__device__ inline const Element* cached_or_new(const Heads& cache, const Heads& news,
                                               const Sequence& sequence, int batch, int head,
                                               int key) {
  return news.data != nullptr && key >= sequence.first_position
             ? row_of(news, batch, head, key - sequence.first_position)
             : row_of(cache, batch, head, key);
}

__device__ inline Number score_of(const AttentionArguments& a, const Element* query_row,
                                  const Element* key_row, Number bias) {
  Number score = 0;
  for (int d = 0; d < a.head_size; ++d) {
    score += widen(query_row[d]) * widen(key_row[d]);
  }
  score *= a.scale;
  score = a.softcap == 0 ? score : a.softcap * tanh(score / a.softcap);
  return same<Element, float16> && bias == lowest_float16 ? bias + 0 * score : score + bias;
}

/// The warp walks the keys 32 at a time. Each lane scores one key, and then sums its own columns of
/// the values. The softmax is a running one: when the maximum grows, the sums so far are rescaled.
/// It takes at most attention_columns columns.
__device__ inline void attend_row(const AttentionArguments& a, int batch, int head, int query,
                                  int first_column, int end_column) {
  constexpr int lane_columns = attention_columns / warp_threads;
  const Sequence sequence = sequence_of(a, batch);
  const bool is_padding = query >= sequence.queries;
  const Range keys = is_padding ? Range{} : visible_keys(a, sequence, query);
  const bool is_sparse = a.block_rows != nullptr && !is_padding;
  const int block = (sequence.first_position + query) >> a.block_shift;
  const Range entries = is_sparse ? listed_entries(a, head % a.layouts, block) : Range{};

  Number largest = a.sinks == nullptr ? lowest() : read(a.sinks, head);
  Number total = largest == lowest() ? 0 : 1;
  Number sums[lane_columns] = {};
  for (int first_key = keys.begin / warp_threads * warp_threads; first_key < keys.end;
       first_key += warp_threads) {
    const int key = first_key + lane();
    bool is_seen =
        (!is_sparse || is_listed(a, entries, first_key)) && key >= keys.begin && key < keys.end;
    const Number bias =
        is_seen && a.mask.data != nullptr ? widen(row_of(a.mask, batch, head, query)[key]) : 0;
    is_seen = is_seen && !(a.mask_hides_keys && bias == lowest());
    const Number score =
        is_seen
            ? score_of(a, row_of(a.query, batch, head, query),
                       cached_or_new(a.key, a.new_key, sequence, batch, head / a.group, key), bias)
            : lowest();
    const Number previous = largest;
    largest = fmax(largest, across_warp(score, [](Number x, Number y) { return fmax(x, y); }));
    // While every key so far is masked, subtracting -infinity would give NaN.
    const Number base = largest == lowest() ? 0 : largest;
    const Number rescale = exp(previous - base);
    const Number weight = exp(score - base);
    total = total * rescale + warp_sum(weight);
#pragma unroll
    for (int c = 0; c < lane_columns; ++c) {
      sums[c] *= rescale;
    }
    for (unsigned seen = __ballot_sync(whole_warp, is_seen); seen != 0; seen &= seen - 1) {
      const Number key_weight = __shfl_sync(whole_warp, weight, __ffs(seen) - 1);
      const Element* values = cached_or_new(a.value, a.new_value, sequence, batch, head / a.group,
                                            first_key + __ffs(seen) - 1);
#pragma unroll
      for (int c = 0; c < lane_columns; ++c) {
        const int column = first_column + lane() + c * warp_threads;
        sums[c] += column < end_column ? key_weight * widen(values[column]) : 0;
      }
    }
  }

  const bool is_zero = is_padding || gives_zeros(a, total);
#pragma unroll
  for (int c = 0; c < lane_columns; ++c) {
    const int column = first_column + lane() + c * warp_threads;
    if (column < end_column) {
      write(row_of(a.output, batch, head, query), column, is_zero ? 0 : sums[c] / total);
    }
  }
}

/// Whether a row that ended with this total weight and a sum like this one is worth repeating.
__device__ inline bool may_be_spoiled(const AttentionArguments& a, float total, float sum) {
  // Otherwise a total that is NaN comes from a key that the query sees.
  const bool hides_scores = a.mask_hides_keys && a.mask.data != nullptr;
  return a.hides_keys && !isfinite(sum) && (hides_scores || total == total);
}

/// All the columns of one row.
__device__ inline void repeat_row(const AttentionArguments& a, int batch, int head, int query) {
#pragma unroll 1
  for (int column = 0; column < a.value_head_size; column += attention_columns) {
    attend_row(a, batch, head, query, column, min(column + attention_columns, a.value_head_size));
  }
}

}  // namespace tenon::cuda
