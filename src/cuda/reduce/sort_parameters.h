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

}  // namespace tenon::cuda
