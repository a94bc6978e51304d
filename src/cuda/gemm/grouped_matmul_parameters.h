#pragma once

// The arguments of grouped_matmul.cu. The host and NVRTC both compile this file.
// primitives/grouped_matmul.h says what they mean. A place is a row of the output.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

/// A tile has this many places and this many columns.
constexpr int group_tile_size = 64;
constexpr int group_tile_threads = 128;
/// How many lanes of multiply_by_rows lie side by side along a row of a matrix.
constexpr int matrix_row_lanes = 8;

/// Places that chose one group: a stretch of the sorted order. It may be empty.
struct GroupTile {
  Index group;
  Index begin;
  Index end;
};

struct GroupedMatMulArguments {
  const void* rows;
  const void* matrices;
  const Index* choices;
  const void* biases;
  void* output;
  /// The places, sorted by their choices, and the tiles that cover them.
  Index* order;
  GroupTile* tiles;
  Index tile_count;
  Index places;
  Index share;
  Index groups;
  Index k_size;
  Index columns;
  Index group_stride;
  /// Between the rows of a matrix, or between its columns if it is transposed.
  Index leading_stride;
  bool is_transposed;
  /// Every line of `rows` and `matrices` starts and ends on a multiple of 16 bytes.
  bool is_aligned;
  FaultChannel fault;
};

}  // namespace tenon::cuda
