#pragma once

// The arguments of strips.cu and depthwise_gradient.cu. The host and NVRTC both compile this file.

#include "cuda/gemm/gemm_parameters.h"

namespace tenon::cuda {

constexpr int short_strip_pixels = 2;

constexpr int long_strip_pixels(int stride) {
  return stride == 1 ? 8 : 4;
}

struct StripArguments {
  GemmAxis down;
  GemmAxis across;
  GemmEpilogue epilogue;
  GemmPitches pitches;
  const void* image;
  /// [taps, channels].
  const void* filters;
  void* output;
  int channels;
  /// Threads lie along a chunk of the channels, down the image, along the chunks, along a line's
  /// strips, and along the batch. So a block's rows share their loads in the L1 cache.
  Divisor chunk_threads;
  Divisor chunks;
  Divisor line_strips;
  /// A strip's pixels lie this far apart, so that those of a dilated window share their taps too.
  Divisor spacing;
  int threads;
  /// An average counts the taps between these, along each axis.
  int counted_begins[2];
  int counted_ends[2];
};

/// For the gradient, a strip is this many neighbouring pixels of a line of the output.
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
  /// The result's gradient.
  const void* second;
  /// A part of [taps, channels] for each split, in the working type.
  void* output;
  /// The strips of each split, and how many splits there are.
  int split_strips;
  int splits;
};

}  // namespace tenon::cuda
