#pragma once

// Copying the elements of two axes, by whichever loop suits their strides.

#include "cpu/simd/kernels.h"

namespace tenon::cpu {

/// With its strides in the source and in the target.
struct PlaneAxis {
  int64_t size = 1;
  int64_t from = 0;
  int64_t to = 0;
};

void copy_plane(const Kernels& kernels, int64_t width, const std::byte* source, std::byte* target,
                PlaneAxis rows, PlaneAxis columns);

}  // namespace tenon::cpu
