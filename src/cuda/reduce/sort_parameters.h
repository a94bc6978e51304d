#pragma once

// The arguments of sort.cu. The host and NVRTC both compile this file.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

/// How many elements a block sorts in shared memory.
constexpr int sort_slots = 1024;
constexpr int sort_threads = sort_slots / 2;

/// One pass over lists of positions, a list for each row.
struct SortArguments {
  const void* elements;
  /// [rows, source_length]. Null stands for all of a row's positions, in the order that breaks
  /// ties.
  const Index* source;
  /// [rows, target_length].
  Index* target;
  Index rows;
  Index length;
  Index source_length;
  Index target_length;
  /// How long a run of the source is, and how much is kept of each run that the pass makes.
  Index run;
  Index kept;
  bool descending;
  bool nan_first;
  bool later_first;
};

constexpr int radix_bits = 8;
/// A thread of a block has one of the digits.
constexpr int radix_digits = block_threads;
constexpr int radix_items = 8;
constexpr int radix_tile = radix_items * block_threads;

/// Keys and their positions, each [rows, length]. Both are null for the elements as they stand.
struct RadixList {
  void* keys;
  unsigned* positions;
};

/// One pass of a radix sort. The last has no target list, and writes that of `sort`.
struct RadixArguments {
  SortArguments sort;
  RadixList source;
  RadixList target;
  /// [rows, digits, tiles]: how many of a digit each tile has, and then all the tiles before it.
  unsigned* counts;
  /// [rows, digits].
  unsigned* totals;
  Index tiles;
  int shift;
  /// The lists' keys have 64 bits, and not 32.
  bool stores_wide_keys;
};

}  // namespace tenon::cuda
