#pragma once

// Where each output position of one resized axis reads, and with what weights.

#include "ops/image/resampling.h"

namespace tenon::image {

/// A ratio, kept in two parts so that a coordinate takes a single division. One that falls on a
/// pixel, or halfway between two, then does so exactly.
struct Ratio {
  double numerator = 1;
  double denominator = 1;

  double value() const { return numerator / denominator; }
};

struct ResizedAxis {
  int64_t input = 0;
  int64_t output = 0;
  Ratio scale{};
  /// The region of interest, as fractions of the input.
  double start = 0;
  double end = 1;
};

struct ResizeMethod {
  enum class Mapping : std::uint8_t {
    half_pixel,
    half_pixel_symmetric,
    pytorch_half_pixel,
    align_corners,
    asymmetric,
    tf_half_pixel_for_nn,
    tf_crop_and_resize,
  };
  /// The last is that of opset 10 and before: `floor` when enlarging and `ceil` when shrinking.
  enum class Nearest : std::uint8_t { prefer_floor, prefer_ceil, floor, ceil, by_direction };

  Interpolation interpolation;
  Mapping mapping;
  Nearest nearest;
  double cubic_coefficient;
  bool antialias;
  bool excludes_outside;
};

struct ResizeTaps {
  int64_t count = 1;
  /// Both are [count, output].
  CountedVector<int64_t> indices;
  CountedVector<double> weights;
  /// For each output position: 1 if it takes the extrapolation value instead.
  CountedVector<int64_t> extrapolated;
};

ResizeTaps resize_taps(const ResizeMethod& method, const ResizedAxis& axis);

/// The taps that carry a gradient from the output back to an input of this size.
ResizeTaps reversed(const ResizeTaps& taps, int64_t input_size);

}  // namespace tenon::image
