#pragma once

// A float32 MatMul whose operands are rounded to bfloat16. Its sums are still float32.

#include "cpu/gemm/packing.h"

namespace tenon::cpu {

Weight load_bfloat16_matrix(const Machine& machine, const Matrix& matrix);

/// For weights that the function above has loaded.
Step prepare_bfloat16(const Machine& machine, const MatMul& matmul, const Operation& operation);

}  // namespace tenon::cpu
