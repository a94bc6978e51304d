#pragma once

#include <cstdint>

namespace tenon {

/// Cuts regions of images into bins, and pools each bin.
///
/// The inputs are the images, [batch, height, width, channels], the regions' corners in that type,
/// [regions, 4] as x1, y1, x2, y2, and each region's int64 image. The output is [regions, bins
/// down, bins across, channels]. All are row-major.
struct RoiPool {
  /// The first two are RoiAlign's, over points between the pixels. The last is MaxRoiPool's.
  enum class Kind : std::uint8_t { average, maximum, maximum_of_pixels };
  /// Whole numbers up to this are exact in a float64, with room to spare.
  static constexpr double largest_coordinate = 1e12;

  Kind kind;
  /// From the corners' units to pixels.
  float scale = 1;
  bool half_pixel = false;
  /// A bin's points along each axis. Without a positive number there is about one to a pixel.
  std::int64_t sampling_ratio = 0;
};

}  // namespace tenon
