#pragma once

// One row by a matrix that is no constant, as when attention weighs its values. Packing that matrix
// would take longer than the products, so it is read in place. The bits are those of a GEMM.

#include "cpu/device/machine.h"

namespace tenon::cpu {

/// Nothing for any other MatMul of float32.
std::optional<Step> prepare_one_row(const Machine& machine, const MatMul& matmul,
                                    const Operation& operation);

}  // namespace tenon::cpu
