#pragma once

// The arguments of selection.cu. The host and NVRTC both compile this file.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

/// How much of a block of the mask a thread takes.
constexpr int compacted_bytes = 8;

struct CompactArguments {
  const void* mask;
  const Index* ends;
  Index* output;
  /// The mask's, without its padding.
  Extents extents;
  Index blocks;
  Index count;
};

struct SuppressArguments {
  const float* boxes;
  const float* scores;
  const Index* order;
  bool* output;
  /// [lists, most] boxes of 16 bytes.
  void* kept;
  Index lists;
  Index classes;
  Index count;
  Index most;
  float overlap;
  float least_score;
  bool has_least_score;
  bool is_centered;
};

}  // namespace tenon::cuda
