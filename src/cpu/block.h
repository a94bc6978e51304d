#pragma once

#include "base/shape.h"

namespace tenon::cpu {

/// A rectangle of elements inside a row-major matrix.
template <typename Element>
struct Block {
  Element* data = nullptr;
  int64_t stride = 0;
};

}  // namespace tenon::cpu
