#pragma once

// The arguments of block_matmul.cu, and how its weights are packed.
//
// Columns come in tiles of 16, and a column's quantised values in chunks of four 16-byte vectors.
// Both are padded with zeros. Column 8 * half + group of a tile belongs to the lanes from 4 * group
// on:
//
//     quants:           [tile, chunk, half, group, vector]
//     scales and zeros: [tile, block, group, half]

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

constexpr int block_tile_columns = 16;
constexpr int block_chunk_bytes = 64;
/// The most chunks that a warp holds at a time.
constexpr int most_held_chunks = 4;
constexpr int most_block_warps = 16;
/// Between the rows that a warp keeps in shared memory, so that neighbours take different banks.
constexpr int block_row_gap = 64;
/// What a warp that multiplies a single row has in shared memory, in front of its quantised values.
constexpr int row_header_bytes = most_held_chunks * 4 * block_chunk_bytes + 128;

struct BlockWeights {
  const void* quants;
  const void* scales;
  /// Null if the middle value is zero.
  const void* zeros;
  unsigned chunks;
  unsigned blocks;
  /// The logarithm of the block size.
  int block_shift;
};

struct BlockMatMulArguments {
  BlockWeights weights;
  const void* left;
  const void* bias;
  const void* residual;
  void* output;
  Index columns;
  int rows;
  unsigned k_size;
  /// Each of these has blocks of its own.
  Divisor row_groups;
  /// How many chunks a warp takes in all, and how many of them at a time.
  int warp_chunks;
  int held_chunks;
  /// In shared memory: the bytes from row to row, and from warp to warp.
  int row_pitch;
  int warp_pitch;
  /// Every row of the left operand starts at a multiple of 16 bytes.
  bool is_aligned;
  Activation activation;
  float low;
  float high;
};

struct DequantizeArguments {
  BlockWeights weights;
  /// Row-major, with the padding of both axes.
  void* output;
  Index first_tile;
  Index tiles;
};

}  // namespace tenon::cuda
