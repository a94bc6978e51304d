#pragma once

// The arguments of generated kernels. The host and NVRTC both compile this file.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

constexpr int max_program_constants = 10;

/// Of a program that shares another primitive's kernel.
template <int Loads>
struct JoinedOperands {
  Extents extents;
  void* output;
  unsigned long long constants[max_program_constants];
  Strided inputs[Loads];
};

constexpr int max_pieces = 36;
constexpr int held_rows = 4;

/// What starts each piece of maps.cuh. Then come, for its operands, which are its loads, its output
/// and perhaps its position:
///   - an address each, in 8 bytes; the position has its first value
///   - its constants, in 8 bytes each
///   - for each axis from the last on, a Divisor, and a stride each in 4 bytes
struct alignas(8) PieceHead {
  int count;
  /// So many elements go in runs of whole lanes.
  int wide_count;
  int rank;
  /// Which of the module's formulas it runs.
  int formula;
  /// Each load of such a run is contiguous and aligned, or one element.
  bool is_aligned;
  /// Each position stands for held_rows rows, which are one more axis after all the others.
  bool takes_rows;
};

/// The pieces take turns: in each round of blocks, each has as many as suit its size. So the parts
/// of a row are written at about the same time, and meet in the L2 cache.
template <int Bytes>
struct MapArguments {
  Divisor round_blocks;
  /// Where each piece's blocks end in a round, and where it lies in `pieces`.
  unsigned short block_ends[max_pieces];
  unsigned short offsets[max_pieces];
  alignas(8) unsigned char pieces[Bytes];
};

/// A launch takes longer with more arguments, so there are two kernels.
constexpr int few_piece_bytes = 352;
constexpr int most_piece_bytes = 3904;

}  // namespace tenon::cuda
