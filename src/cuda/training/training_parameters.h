#pragma once

// The arguments of row_gradients.cu, column_sums.cu and flash_training.cu. The host and NVRTC
// both compile this.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

/// A block takes this many rows at a time, one for each warp.
constexpr int norm_block_rows = block_threads / warp_threads;
/// A block sums the parts of this many columns, which fill a sector of memory.
constexpr int summed_columns = 8;

struct NormGradientArguments {
  const void* input;
  const void* scale;
  const void* gradient;
  void* of_input;
  void* of_scale;
  void* of_bias;
  /// [groups of rows, 2, length] in the working type: each group's part of those last two.
  void* parts;
  Index rows;
  Index length;
  float epsilon;
  bool centered;
};

/// For LogSumExp, which writes `log_sums`, and for CrossEntropyGradient.
struct CrossEntropyArguments {
  const void* scores;
  void* log_sums;
  const Index* labels;
  const void* factors;
  void* gradient;
  Index rows;
  Index length;
  Index score_stride;
  Index gradient_stride;
};

/// How many blocks of column_sums.cu a multiprocessor holds.
constexpr int column_blocks_at_once(bool is_joined) {
  return is_joined ? 2 : 3;
}

/// For ColumnSums, and for ColumnMoments and GroupFactors, which have no `means`.
struct ColumnArguments {
  const void* gradient;
  const void* values;
  const void* means;
  void* outputs[3];
  /// [images, columns, splits, 2] in float64.
  void* parts;
  /// For GroupFactors, and otherwise 0. The scale and the bias may have one value for each group.
  Index group;
  const void* scale;
  const void* bias;
  bool is_by_group;
  float epsilon;
  Index rows;
  Index columns;
  /// A power of two.
  int column_threads;
  int column_blocks;
  int splits;
  /// Threads take several columns each.
  bool is_wide;
};

/// A block has this many queries or keys of its own, 16 for each warp.
constexpr int own_positions = 64;
constexpr int flash_training_threads = own_positions / 16 * warp_threads;

/// How many of the other kind it takes at a time.
constexpr int walked_positions(int head_size, int element_bytes) {
  return head_size > 64 || element_bytes > 2 ? 32 : 64;
}

/// Rows in shared memory have this many elements to spare, to spread them over the banks.
constexpr int tile_padding = 8;

constexpr int flash_training_stage_bytes(int head_size, int element_bytes, bool is_masked) {
  const int walked = walked_positions(head_size, element_bytes);
  const int mask = is_masked ? own_positions * (walked + tile_padding) : 0;
  return element_bytes * (2 * walked * (head_size + tile_padding) + mask) + 3 * 4 * walked;
}

struct FlashTrainingArguments {
  Heads query;
  Heads key;
  Heads value;
  Heads mask;
  Heads result;
  Heads result_gradient;
  Heads of_query;
  Heads of_key;
  Heads of_value;
  const unsigned* row_keys;
  const unsigned* column_keys;
  /// Both are [batch, heads, queries]. A shift is the dot product of a result and its gradient.
  float* log_sums;
  float* shifts;
  int heads;
  int queries;
  int keys;
  float scale;
  bool is_causal;
  /// The mask's rows are whole pieces of 16 bytes.
  bool mask_is_aligned;
  // See primitives/dropout.h.
  unsigned first_multiplier;
  unsigned second_multiplier;
  unsigned shift;
  unsigned threshold;
  float kept_factor;
};

}  // namespace tenon::cuda
