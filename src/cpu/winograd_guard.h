#pragma once

// Which tiles may take Winograd's algorithm.
//
// Its rounding error follows the largest input of a whole tile, where that of a direct sum follows
// the output's own window. So a tile qualifies only if each of its windows holds several times the
// magnitude of that largest input. How many times is worked out from the filters, such that it
// would do even if those inputs met a filter's smallest weights. A NaN, an infinity, or a window of
// zeros beside other numbers never qualifies.

#include "cpu/machine.h"

namespace tenon::cpu {

/// A view of floats that are stored with the packed filters.
class WinogradGuard {
 public:
  WinogradGuard(const float* numbers, int64_t channels) : numbers_(numbers), channels_(channels) {}

  /// The floats for some filters, which need not be aligned. It gives none if hardly a tile would
  /// qualify, or if the filters count: direct sums of small whole numbers are exact.
  static std::optional<std::vector<float>> derive(const Machine& machine, const Shape& shape,
                                                  int64_t groups, const float* filters);

  /// For each channel; see TileWindows.
  const float* mass_scales() const { return numbers_ + limit_count; }
  const float* peak_scales() const { return mass_scales() + channels_; }

  bool admits(TileMagnitudes tile) const {
    return tile.peak == 0 ||
           (tile.peak >= numbers_[least_peak] && tile.peak <= numbers_[most_peak] &&
            tile.least_mass >= numbers_[least_spread] * tile.peak);
  }

 private:
  enum Limit : std::uint8_t { least_spread, least_peak, most_peak, limit_count };

  const float* numbers_;
  int64_t channels_;
};

}  // namespace tenon::cpu
