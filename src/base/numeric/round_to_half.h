#pragma once

// Whole float32 tensors, at the speed of memory. Their elements need not be aligned.

#include "base/types.h"
#include "tenon/tensor.h"

namespace tenon {

/// The largest finite value of float16 or bfloat16.
float largest_half(ElementType type);

/// The largest absolute value among the finite elements, or 0.
float largest_finite(const Tensor& floats, int threads);

/// Rounds to the nearest value of `type`, ties to even, except that what is finite stays so.
Tensor round_to_half(const Tensor& floats, ElementType type, int threads);

}  // namespace tenon
