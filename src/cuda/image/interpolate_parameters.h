#pragma once

// The arguments of interpolate.cu. The host and NVRTC both compile this file.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

/// How many results a thread works on at once.
constexpr int interpolated_lanes = 8;

struct InterpolateArguments {
  const void* data;
  const Index* indices;
  const void* weights;
  void* output;
  /// The output's: [outer, size, inner].
  Extents extents;
  Index length;
  Index taps;
};

}  // namespace tenon::cuda
