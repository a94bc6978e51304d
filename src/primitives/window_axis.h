#pragma once

#include <vector>

#include "base/types.h"

namespace tenon {

/// One spatial axis of a sliding window.
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_begin = 0;
  int64_t pad_end = 0;

  int64_t span() const { return (size - 1) * dilation + 1; }
};

using Window = std::vector<WindowAxis>;

}  // namespace tenon
