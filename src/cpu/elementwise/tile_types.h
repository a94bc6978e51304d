#pragma once

// Rows of other element types, as rows of float32.

#include "cpu/simd/kernels.h"

namespace tenon::cpu {

/// True if a float32 holds every value of the type.
bool fits_float32(ElementType type);

/// `type` is int32, or fits float32 and is not float32. Both convert as a cast does.
void load_floats(const Kernels& kernels, ElementType type, const void* elements, float* floats,
                 int64_t count);
void store_floats(const Kernels& kernels, ElementType type, const float* floats, void* elements,
                  int64_t count);

}  // namespace tenon::cpu
