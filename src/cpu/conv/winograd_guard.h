#pragma once

// Which tiles may take Winograd's algorithm.
//
// Its rounding error follows the largest input of a whole tile, where that of a direct sum follows
// the output's own window. So a tile qualifies only if each of its windows holds many inputs that
// are not far below that largest one. How many is worked out from the filters, such that it would
// do even if those inputs met a filter's smallest weights. A NaN, an infinity, or a window of zeros
// beside other numbers never qualifies.

#include "cpu/device/machine.h"

namespace tenon::cpu {

/// A view of floats that are stored with the packed filters.
class WinogradGuard {
 public:
  WinogradGuard(const float* numbers, int64_t channels) : numbers_(numbers), channels_(channels) {}

  /// The floats for some filters, which need not be aligned. It gives none if hardly a tile would
  /// qualify, or if the filters count: direct sums of small whole numbers are exact.
  static std::optional<std::vector<float>> derive(const Machine& machine, const Shape& shape,
                                                  int64_t groups, const float* filters);

  /// Fills in what a tile must meet, for the group that starts at this channel. Several tiles that
  /// are taken as one must meet a little more, so that none passes that would not by itself.
  void set_demands(TileWindows& tile, int64_t first_channel, bool is_several) const {
    tile.mass_weights = numbers_ + limit_count + first_channel;
    tile.peak_scales = tile.mass_weights + channels_;
    tile.least_peak = numbers_[least_peak] * (is_several ? 0x1p30F : 1);
    tile.most_peak = numbers_[most_peak];
    tile.least_spread = numbers_[least_spread] * (is_several ? 1.001F : 1);
  }

 private:
  enum Limit : std::uint8_t { least_spread, least_peak, most_peak, limit_count };

  const float* numbers_;
  int64_t channels_;
};

}  // namespace tenon::cpu
