#pragma once

// The arguments of depthwise.cu. The host and NVRTC both compile this file.

#include "cuda/gemm/gemm_parameters.h"

namespace tenon::cuda {

/// A strip is this many neighbouring pixels of a line of the output.
constexpr int strip_pixels = 4;

struct DepthwiseArguments {
  GemmAxis down;
  GemmAxis across;
  /// Over the lanes that a thread takes at a time.
  Divisor channel_groups;
  Divisor line_strips;
  /// In the whole batch.
  int strips;
  const void* image;
  /// [taps, channels], or else the result's gradient.
  const void* second;
  /// The result, or else a part of [taps, channels] for each split, in the working type.
  void* output;
  EpilogueArguments epilogue;
  /// For the filters' gradient: the strips of each split, and how many splits there are.
  int split_strips;
  int splits;
};

}  // namespace tenon::cuda
