#pragma once

#include "primitives/layout.h"

namespace tenon::cpu {

/// A rectangle of elements inside a row-major matrix.
template <typename Element>
struct Block {
  Element* data = nullptr;
  int64_t stride = 0;
};

/// For a channels-last image. It is more than the channels if there are gaps between the pixels.
inline int64_t pixel_stride_of(const Layout& image) {
  return image.is_row_major() ? image.extent(-1) : image.stride(-2);
}

/// A stretch of the left operand's rows, relative to the start of each.
struct Segment {
  int64_t offset = 0;
  int64_t length = 0;
};

}  // namespace tenon::cpu
