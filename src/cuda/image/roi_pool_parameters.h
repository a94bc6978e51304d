#pragma once

// The arguments of roi_pool.cu. The host and NVRTC both compile this file.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

struct RoiPoolArguments {
  const void* images;
  const void* corners;
  const Index* image_numbers;
  void* output;
  /// The output's.
  Extents extents;
  Index batch;
  /// The height and the width.
  Index sizes[2];
  double largest_coordinate;
  float scale;
  int sampling_ratio;
  bool half_pixel;
  bool is_maximum;
  bool takes_pixels;
  FaultChannel fault;
};

}  // namespace tenon::cuda
