#pragma once

// The arguments of interpolate.cu. The host and NVRTC both compile this file.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

struct InterpolateArguments {
  const void* data;
  const Index* indices;
  const void* weights;
  void* output;
  Index outer;
  Index length;
  Index inner;
  Index taps;
  Index size;
};

}  // namespace tenon::cuda
