#pragma once

#include <cstdint>

namespace tenon {

enum class Interpolation : std::uint8_t { nearest, linear, cubic };

/// Reads an image between its pixels. A pixel whose weight is 0 adds nothing, whatever it holds.
///
/// The inputs are the image, [batch, spatial..., channels], which is not empty, and the points,
/// [batch, points, spatial axes]. The output is [batch, points, channels]. All have any strides,
/// and one type: float32 or float64.
struct Sample {
  /// How the image continues past its edges.
  enum class Outside : std::uint8_t { zeros, border, mirror_at_edge, mirror_at_center };
  /// Coordinates count pixels, or run from -1 to 1 between the outer pixels' centres or edges.
  enum class Units : std::uint8_t { pixels, between_centers, between_edges };

  Interpolation interpolation;
  Outside outside;
  Units units;
};

}  // namespace tenon
