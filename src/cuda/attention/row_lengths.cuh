#pragma once

// What every attention kernel needs to know of a row of the batch. A length or a list that is out
// of range is reported, and then taken as empty, so that nothing stray is read or written.

#include "cuda/attention/attention_parameters.h"
#include "cuda/tiles/fault.cuh"
#include "cuda/tiles/grid.cuh"
#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

/// In a mask it swallows the score; see primitives/attention.h.
constexpr float lowest_float16 = -65504;

struct Sequence {
  int keys;
  /// The queries that are not padding.
  int queries;
  int first_position;
};

/// From `begin` up to `end`. It is empty if they cross.
struct Range {
  int begin;
  int end;
};

__device__ inline Element* row_of(const Heads& heads, int batch, int head, Index row) {
  return static_cast<Element*>(heads.data) + batch * heads.batch_stride + head * heads.head_stride +
         row * heads.row_stride;
}

__device__ inline Sequence sequence_of(const AttentionArguments& a, int batch) {
  const Index keys =
      a.key_lengths == nullptr ? a.keys : Index{__ldg(a.key_lengths + batch)} + a.length_offset;
  if (keys < 0 || keys > a.keys) {
    report(a.fault, FaultKind::key_length, keys, a.keys);
    return {};
  }
  Sequence sequence{static_cast<int>(keys), a.queries, a.first_position};
  if (a.alignment == QueryAlignment::padded_end) {
    const int most = min(a.queries, sequence.keys);
    sequence.queries = a.query_lengths == nullptr ? most : __ldg(a.query_lengths + batch);
    if (sequence.queries < 0 || sequence.queries > most) {
      report(a.fault, FaultKind::query_length, sequence.queries, most);
      return {};
    }
  }
  if (a.alignment != QueryAlignment::fixed) {
    sequence.first_position = sequence.keys - sequence.queries;
  }
  return sequence;
}

/// The keys that a query sees, sparse blocks aside.
__device__ inline Range visible_keys(const AttentionArguments& a, const Sequence& sequence,
                                     int query) {
  const int position = sequence.first_position + query;
  return {max(position - a.keys_before, 0), min(position + a.keys_after + 1, sequence.keys)};
}

/// Where in `block_columns` a layout lists the blocks that a block of queries sees.
__device__ inline Range listed_entries(const AttentionArguments& a, int layout, int block) {
  const int* offsets = a.block_rows + layout * (a.blocks + 1) + block;
  const int begin = __ldg(offsets);
  const int end = __ldg(offsets + 1);
  if (begin < 0 || end < begin || end > a.entries) {
    report(a.fault, FaultKind::block_offset, begin < 0 ? begin : end, a.entries);
    return {};
  }
  return {layout * a.entries + begin, layout * a.entries + end};
}

__device__ inline bool is_block(const AttentionArguments& a, int column) {
  if (column < 0 || column >= a.blocks) {
    report(a.fault, FaultKind::block_column, column, a.blocks);
    return false;
  }
  return true;
}

/// Whether a row with this total weight gives zeros, where dividing would give NaN.
template <typename Real>
__device__ bool gives_zeros(const AttentionArguments& a, Real total) {
  return a.keys == 0 || (a.mask_hides_keys && total == 0) ||
         (a.nan_weights_to_zero && !(total > 0));
}

}  // namespace tenon::cuda
