#pragma once

// The arguments of sample.cu. The host and NVRTC both compile this file. primitives/sample.h says
// what they mean.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

// In the order of the primitive's own.
enum class SampleInterpolation : unsigned char { nearest, linear, cubic };
enum class SampleOutside : unsigned char { zeros, border, mirror_at_edge, mirror_at_center };
enum class SampleUnits : unsigned char { pixels, between_centers, between_edges };

struct SampleArguments {
  /// Over the output's axes, in the order in which they lie in memory.
  Extents extents;
  Strided image;
  Strided points;
  Strided output;
  Index sizes[max_window_axes];
  Index pixel_strides[max_window_axes];
  Index coordinate_stride;
  /// The channels come in equal parts, and a thread has one channel of each.
  int parts;
  Index image_part_stride;
  Index output_part_stride;
  SampleInterpolation interpolation;
  SampleOutside outside;
  SampleUnits units;
};

}  // namespace tenon::cuda
