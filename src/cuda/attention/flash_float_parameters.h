#pragma once

// What flash_float.cu needs beside AttentionArguments. The host and NVRTC both compile this.

#include "cuda/attention/attention_parameters.h"

namespace tenon::cuda {

constexpr int float_tile_threads = 128;
/// A row is one query of one head. A tile takes the heads of a group together.
constexpr int float_tile_rows = 64;
constexpr int float_chunk_keys = 32;
/// Deeper values are cut into parts of this many columns, each with a block of its own.
constexpr int float_most_columns = 128;

/// There is a kernel for each of the capacities 32, 64, 128 and 256. It takes any head size up to
/// that.
constexpr int float_columns(int capacity) {
  return capacity < float_most_columns ? capacity : float_most_columns;
}

/// Rows in shared memory are padded, so that the lanes that read together meet different banks.
constexpr int float_key_pitch(int capacity, bool uses_tf32) {
  return capacity + (uses_tf32 ? 16 : 4);
}

constexpr int float_value_pitch(int capacity) {
  return float_columns(capacity) + 4;
}

constexpr int float_shared_bytes(int capacity, bool uses_tf32) {
  return 4 * ((float_tile_rows + float_chunk_keys) * float_key_pitch(capacity, uses_tf32) +
              float_chunk_keys * float_value_pitch(capacity));
}

/// After a block's sums for a row come its largest score, its total weight, and padding.
constexpr int partial_extras = 4;

struct FloatTiling {
  Divisor group;
  int row_tiles;
  int parts;
  /// How many blocks share a tile's keys.
  int splits;
  /// With splits: [batch, heads, queries, splits, value head size + partial_extras].
  float* partials;
  /// Every row of the query, key, value and output starts and ends on a multiple of 16 bytes.
  bool is_aligned;
};

}  // namespace tenon::cuda
