#pragma once

// The arguments of filter_gradient.cu and filter_gradient_tiles.cu. The host and NVRTC both compile
// this file.

#include "cuda/gemm/gemm_parameters.h"

namespace tenon::cuda {

/// The pixels are cut into splits. Each has a part of the sums, in the working type.
struct FilterGradientArguments {
  GemmShape shape;
  const void* image;
  const void* gradient;
  void* parts;
  int split_pixels;
  int splits;
  /// From one group's filters to the next's in `gradient`, which may be padded.
  int group_stride;
  /// How many blocks, or how many threads of the kernel for thin groups, each split has.
  Divisor split_workers;
};

/// A tile has this many columns, which run over the taps and then the channels.
constexpr int gradient_tile_columns = 128;

/// How many of that kernel's threads a multiprocessor holds.
constexpr int resident_gradient_threads = 512;

/// How many pixels a block multiplies at a time.
constexpr int gradient_step_pixels(int element_bytes) {
  return warp_step_bytes / element_bytes;
}

/// Rows in shared memory have this many elements to spare, to spread them over the banks.
constexpr int gradient_row_spare = 8;

constexpr int gradient_stage_bytes(int filters) {
  return warp_step_bytes * (filters + gradient_tile_columns + 2 * gradient_row_spare);
}

struct AddPartsArguments {
  const void* parts;
  int splits;
  /// A part's shape, and where each of its elements goes.
  Extents extents;
  Strided output;
  /// Along its last axis, the elements from this one on are padding.
  Index length;
  /// A power of two: how many of a block's threads lie along a part.
  int column_threads;
};

}  // namespace tenon::cuda
