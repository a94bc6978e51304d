#pragma once

#include "cpu/device/machine.h"

namespace tenon::cpu {

/// One placement of a window over a channels-last image.
struct Placement {
  /// The output pixel, counted through the whole batch.
  int64_t pixel;
  /// The input pixels that it covers.
  std::span<const float* const> pixels;
  /// How many taps fall on the image or its padding.
  int64_t padded_count;
};

/// Visits every placement, on several threads.
void walk_windows(const Machine& machine, const Window& window, const Layout& input,
                  const float* image, const Layout& output,
                  FunctionRef<void(const Placement&)> visit);

}  // namespace tenon::cpu
