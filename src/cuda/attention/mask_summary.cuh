#pragma once

// Finds the chunks of keys that a mask hides from a whole tile of queries, and those that it leaves
// alone. So a mask that spells out causality, a window or padding costs about as little as those
// do.

#include "cuda/attention/kv_walk.cuh"
#include "cuda/tiles/lanes.cuh"

namespace tenon::cuda {

/// A block has one summary, and a thread one row of it.
extern "C" __global__ void __launch_bounds__(hopper_tile_queries)
    summarize_mask(const __grid_constant__ AttentionArguments a,
                   const __grid_constant__ MaskSummaries summaries) {
  // A key under the first weighs nothing beside one over the second, unless scores lie 59000 apart.
  constexpr float hidden = -60000;
  constexpr float seen = -1000;
  const int first_key = blockIdx.x % summaries.chunks * chunk_keys;
  const int tile = blockIdx.x / summaries.chunks;
  const int query = min(
      tile % summaries.tiles * hopper_tile_queries + static_cast<int>(threadIdx.x), a.queries - 1);
  const Element* row = row_of(a.mask, tile / summaries.tiles, 0, query);
  pdl_launch_then_wait();
  bool sees = false;
  bool hides_all = true;
  bool is_zero = true;
  const auto note = [&](float value) {
    sees |= value > seen;
    hides_all &= value < hidden;
    is_zero &= value == 0;
  };
  if (first_key + chunk_keys <= a.keys) {
#pragma unroll
    for (int key = first_key; key < first_key + chunk_keys; key += piece_elements) {
      for (const Element value : load_lanes<piece_elements>(row + key).at) {
        note(widen(value));
      }
    }
  } else {
    for (int key = first_key; key < a.keys; ++key) {
      note(widen(row[key]));
    }
  }
  MaskSummary& summary = summaries.data[blockIdx.x];
  summary.seeing[threadIdx.x / warp_threads] = __ballot_sync(whole_warp, sees);
  summary.hides_all = __syncthreads_or(!hides_all) == 0;
  summary.is_zero = __syncthreads_or(!is_zero) == 0;
}

/// In chunks.
struct MaskRanges {
  /// All the others are hidden.
  Range needed = {0, far_away};
  /// The mask adds nothing to these.
  Range unmasked = {0, 0};
};

/// For a whole warp.
__device__ inline MaskRanges ranges_of(const MaskSummaries& summaries, int batch, int first_query) {
  if (summaries.data == nullptr) {
    return {};
  }
  const int tile = min(batch, summaries.batches - 1) * summaries.tiles +
                   min(first_query / hopper_tile_queries, summaries.tiles - 1);
  Range needed = {far_away, 0};
  Range zeros = {far_away, 0};
  int zero_count = 0;
  MaskSummary all{};
  for (int chunk = lane(); chunk < summaries.chunks; chunk += warp_threads) {
    const MaskSummary own = summaries.data[Index{tile} * summaries.chunks + chunk];
    needed = own.hides_all ? needed : Range{min(needed.begin, chunk), chunk + 1};
    zeros = own.is_zero ? Range{min(zeros.begin, chunk), chunk + 1} : zeros;
    zero_count += own.is_zero ? 1 : 0;
    for (int word = 0; word < hopper_tile_queries / warp_threads; ++word) {
      all.seeing[word] |= own.seeing[word];
    }
  }
  const auto across = [](Range own) {
    return Range{across_warp(own.begin, [](int x, int y) { return min(x, y); }),
                 across_warp(own.end, [](int x, int y) { return max(x, y); })};
  };
  unsigned seeing = whole_warp;
  for (const unsigned word : all.seeing) {
    seeing &= across_warp(word, [](unsigned x, unsigned y) { return x | y; });
  }
  MaskRanges ranges;
  // A row that sees no key at all weighs the hidden ones.
  if (seeing == whole_warp) {
    ranges.needed = across(needed);
  }
  zeros = across(zeros);
  if (warp_sum(zero_count) == zeros.end - zeros.begin) {
    ranges.unmasked = zeros;
  }
  return ranges;
}

}  // namespace tenon::cuda
