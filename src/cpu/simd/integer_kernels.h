#pragma once

// Matmuls and convolutions of int32. An int32 is as wide as a float and has the same zero, so the
// steps and packings for float32 serve as they are, with other innermost loops.

#include "cpu/simd/kernels.h"

namespace tenon::cpu {

/// `kernels` with a `multiply_panel` that reads its floats' bits as int32.
/// Sums wrap. They take no bias and no bounds.
Kernels with_integer_gemm(Kernels kernels, Isa isa);

}  // namespace tenon::cpu
