#pragma once

// The Fourier transform as steps of a plan, in float64. A short one is a matmul by a table. A
// longer one is cut into two by Cooley and Tukey's algorithm, or is Bluestein's convolution if its
// length has no small factor. The plan works its tables out itself, so a new length costs the host
// nothing.

#include "ops/framework/lowering.h"

namespace tenon {

/// [lines..., length, 1 or 2 parts] to [lines..., length, 2]. An inverse transform is not divided
/// by its length.
View plan_fourier_transform(const Lowering& lowering, const View& signal, bool inverse);

}  // namespace tenon
