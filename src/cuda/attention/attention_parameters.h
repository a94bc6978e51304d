#pragma once

// The attention kernels' arguments. The host and NVRTC both compile this file.
// primitives/attention.h says what they mean.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

/// Keys are walked in chunks of this many.
constexpr int chunk_keys = 64;
/// Stands for no bound on a window. Counts of keys and queries stay under half of it.
constexpr int far_away = 1 << 29;
/// A sparse walk looks up this many chunks at a time, in 8 bytes each.
constexpr int page_chunks = 128;

/// In the order of Attention::Alignment.
enum class QueryAlignment : unsigned char { fixed, end, padded_end };

struct AttentionArguments {
  Heads query;
  Heads key;
  Heads value;
  Heads mask;
  Heads new_key;
  Heads new_value;
  Heads output;
  const void* sinks;
  const int* key_lengths;
  const int* query_lengths;
  const int* block_rows;
  const int* block_columns;

  int batches;
  int heads;
  /// How many heads share a key head.
  int group;
  int queries;
  int keys;
  int head_size;
  int value_head_size;

  int keys_before;
  int keys_after;
  int first_position;
  int length_offset;
  QueryAlignment alignment;
  bool nan_weights_to_zero;
  bool mask_hides_keys;
  /// Some query may not see a key that lies within its row's length.
  bool hides_keys;
  /// Every row of the mask starts on a multiple of 4 bytes.
  bool mask_is_paired;
  float scale;
  float softcap;

  /// The base-2 logarithm of the sparse block size.
  int block_shift;
  Divisor layouts;
  int blocks;
  int entries;

  FaultChannel fault;
};

/// How many columns of its output one warp of attention_plain.cu computes.
constexpr int attention_columns = 128;

/// How flash_ampere.cu cuts up its work. A tile is some queries of some heads of one group.
struct WarpTiling {
  Divisor heads;
  Divisor group;
  Divisor tile_heads;
  int tile_queries;
  Divisor query_tiles;
  /// The most blocks that share one tile's keys.
  Divisor splits;
  /// With splits: room for each block's result, and a counter for each tile, which is 0.
  float* partials;
  unsigned* counters;
};

/// The threads of flash_ampere.cu that compute, and those that help them.
constexpr int warp_kernel_threads = 128;
constexpr int helper_threads = 64;

/// A result in the making: its sums, then its largest score and its total weight, then padding.
constexpr int partial_floats(int value_head_size) {
  return (value_head_size + 15) / 16 * 16 + 8;
}

/// Rows in shared memory are 16 bytes longer than their data, to spread them over the banks.
constexpr int padded_row_bytes(int head_size) {
  return (head_size + 15) / 16 * 32 + 16;
}

constexpr int warp_kernel_shared_bytes(int head_size, int value_head_size, int stages,
                                       bool sparse) {
  const int tables = sparse ? warp_kernel_threads / warp_threads * page_chunks * 8 : 0;
  return stages * chunk_keys * (padded_row_bytes(head_size) + padded_row_bytes(value_head_size)) +
         tables;
}

/// What flash_small.cu needs besides.
constexpr int small_tile_queries = 64;

struct SmallTiling {
  Divisor heads;
  Divisor group;
  Divisor query_tiles;
};

constexpr int hopper_tile_queries = 128;

/// What a mask does to one chunk of keys, for a tile of queries.
struct MaskSummary {
  /// A bit for each query that it surely lets see one of them.
  unsigned seeing[hopper_tile_queries / warp_threads];
  /// It puts them all so low that they weigh nothing beside such a key.
  bool hides_all;
  bool is_zero;
};

/// [batches, tiles, chunks]. An axis along which the mask is broadcast has size 1.
struct MaskSummaries {
  MaskSummary* data;
  int batches;
  int tiles;
  int chunks;
};

/// What flash_hopper.cu needs besides.
struct HopperTiling {
  TensorMap query;
  TensorMap key;
  TensorMap value;
  TensorMap new_key;
  TensorMap new_value;
  TensorMap output;
  int query_tiles;
  /// Heads are taken in sections of this many, whose keys and values fit in the L2 cache.
  int section_heads;
  /// Its data is null unless they are worth a launch.
  MaskSummaries summaries;
};

constexpr int hopper_threads = 384;
constexpr int hopper_shared_bytes = 227 * 1024;

/// How many heads one warp of rope.cu turns.
constexpr int rotated_heads = 4;

struct RopeArguments {
  Heads input;
  Heads output;
  const void* cosines;
  const void* sines;
  const long long* positions;
  Index position_strides[2];
  /// Over [batch, row, share of the heads].
  Extents tasks;
  int heads;
  int head_size;
  int pairs;
  Index table_rows;
  bool interleaved;
  FaultChannel fault;
};

}  // namespace tenon::cuda
