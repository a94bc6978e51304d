#pragma once

// Convolutions with one filter for each channel, or with groups that are narrower than a vector.
// They leave too little to multiply as a matrix, so vectors run along channels.

#include "cpu/device/machine.h"

namespace tenon::cpu {

struct DepthwiseImage {
  const Layout& layout;
  const float* data;
  /// How many channels a filter meets.
  int64_t group_width;
  /// There is a copy of the image for each of those; see spreads_channels().
  bool is_spread;
};

/// Cuts the output into stretches of pixels, and shares them out. For each it calls work(the
/// stretch with all but its epilogue filled in, its first pixel in the whole batch).
/// `filters` are in the packing `depthwise`.
void for_each_depthwise_stretch(const Machine& machine, const Window& window,
                                const DepthwiseImage& image, const float* filters,
                                const Layout& output,
                                FunctionRef<void(DepthwiseStretch, int64_t)> work);

}  // namespace tenon::cpu
