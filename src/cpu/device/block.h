#pragma once

#include "base/shape.h"

namespace tenon::cpu {

/// A rectangle of elements inside a row-major matrix.
template <typename Element>
struct Block {
  Element* data = nullptr;
  int64_t stride = 0;
};

/// A stretch of the left operand's rows, relative to the start of each.
struct Segment {
  int64_t offset = 0;
  int64_t length = 0;
};

}  // namespace tenon::cpu
