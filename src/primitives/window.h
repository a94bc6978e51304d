#pragma once

#include "primitives/primitive.h"

namespace tenon {

/// How many elements one placement of the window covers.
inline int64_t tap_count(const Window& window) {
  int64_t taps = 1;
  for (const WindowAxis& axis : window) {
    taps = checked_multiply(taps, axis.size);
  }
  return taps;
}

/// Of `most` places that lie `step` apart from 0 on, how many are less than `distance`.
inline int64_t steps_within(int64_t distance, int64_t step, int64_t most) {
  // As a rule all are, which needs no division.
  return distance > (most - 1) * step ? most : distance <= 0 ? 0 : ceil_div(distance, step);
}

/// Where one tap of a window falls.
struct Tap {
  enum class Place : std::uint8_t { inside, padding, beyond_padding };
  Place place = Place::inside;
  /// The offset of the input pixel's first channel, if it is inside.
  int64_t offset = 0;
};

/// Input and output are row-major [batch, spatial..., channels]. `pixel` counts the output's pixels
/// through the whole batch, and `tap` counts the window's elements in row-major order.
inline Tap locate_tap(const Window& window, const Layout& input, const Layout& output,
                      int64_t pixel, int64_t tap) {
  Tap result;
  for (size_t axis = window.size(); axis > 0; --axis) {
    const WindowAxis& along = window[axis - 1];
    const int64_t position = pixel % output.shape[axis] * along.stride +
                             tap % along.size * along.dilation - along.pad_begin;
    pixel /= output.shape[axis];
    tap /= along.size;
    if (position >= input.shape[axis] + along.pad_end) {
      result.place = Tap::Place::beyond_padding;
    } else if (position < 0 || position >= input.shape[axis]) {
      result.place = std::max(result.place, Tap::Place::padding);
    } else {
      result.offset += position * input.strides[axis];
    }
  }
  result.offset += pixel * input.strides[0];
  return result;
}

}  // namespace tenon
