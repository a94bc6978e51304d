// Attention for any float type, head size and card, with a warp for each query.

#include "attention_rows.cuh"

namespace tenon::cuda {

/// Runs before `attend`: a warp for each new row.
extern "C" __global__ void append(const __grid_constant__ AttentionArguments a) {
  await_earlier_kernels();
  const int key_heads = a.heads / a.group;
  for (Index row = warp_index(); row < Index{a.batches} * key_heads * a.queries;
       row += warp_count()) {
    const int query = row % a.queries;
    const int head = row / a.queries % key_heads;
    const int batch = row / a.queries / key_heads;
    const Sequence sequence = sequence_of(a, batch);
    const int position = sequence.first_position + query;
    for (int i = lane(); query < sequence.queries && i < a.depth; i += warp_threads) {
      row_of(a.key, batch, head, position)[i] = row_of(a.new_key, batch, head, query)[i];
    }
    for (int i = lane(); query < sequence.queries && i < a.value_depth; i += warp_threads) {
      row_of(a.value, batch, head, position)[i] = row_of(a.new_value, batch, head, query)[i];
    }
  }
}

/// Whether the entries list the block of this lane's key. The warp's keys lie in two blocks at
/// most.
__device__ bool is_listed(const AttentionArguments& a, Range entries, int first_key) {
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

__device__ Number score_of(const AttentionArguments& a, int batch, int head, int query, int key) {
  const Element* query_row = row_of(a.query, batch, head, query);
  const Element* key_row = row_of(a.key, batch, head / a.group, key);
  Number score = 0;
  for (int d = 0; d < a.depth; ++d) {
    score += widen(query_row[d]) * widen(key_row[d]);
  }
  score *= a.scale;
  score = a.softcap == 0 ? score : a.softcap * tanh(score / a.softcap);
  return score + (a.mask.data == nullptr ? 0 : widen(row_of(a.mask, batch, head, query)[key]));
}

/// The warp walks the keys 32 at a time. Each lane scores one key, and then sums its own columns of
/// the values. The softmax is a running one: when the maximum grows, the sums so far are rescaled.
__device__ void attend_row(const AttentionArguments& a, int batch, int head, int query,
                           int first_column) {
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
    const bool is_seen =
        (!is_sparse || is_listed(a, entries, first_key)) && key >= keys.begin && key < keys.end;
    const Number score = is_seen ? score_of(a, batch, head, query, key) : lowest();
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
      const Element* values = row_of(a.value, batch, head / a.group, first_key + __ffs(seen) - 1);
#pragma unroll
      for (int c = 0; c < lane_columns; ++c) {
        const int column = first_column + c * warp_threads;
        sums[c] += column < a.value_depth ? key_weight * widen(values[column]) : 0;
      }
    }
  }

  const bool is_zero = is_padding || gives_zeros(a, total);
#pragma unroll
  for (int c = 0; c < lane_columns; ++c) {
    const int column = first_column + c * warp_threads;
    if (column < a.value_depth) {
      write(row_of(a.output, batch, head, query), column, is_zero ? 0 : sums[c] / total);
    }
  }
}

extern "C" __global__ void attend(const __grid_constant__ AttentionArguments a) {
  await_earlier_kernels();
  const int parts = (a.value_depth + attention_columns - 1) / attention_columns;
  const Index tasks = Index{a.batches} * a.heads * a.queries * parts;
  for (Index task = warp_index(); task < tasks; task += warp_count()) {
    const Index row = task / parts;
    attend_row(a, row / a.queries / a.heads, row / a.queries % a.heads, row % a.queries,
               task % parts * attention_columns + lane());
  }
}

}  // namespace tenon::cuda
