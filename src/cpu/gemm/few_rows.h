#pragma once

// A few rows by a matrix that is no constant, as in a search for neighbours. Packing that matrix
// would take longer than the products, so it is read in place. The bits are those of a GEMM.

#include "cpu/device/machine.h"

namespace tenon::cpu {

/// Nothing for any other MatMul of float32.
std::optional<Step> prepare_few_rows(const Machine& machine, const MatMul& matmul,
                                     const Operation& operation);

}  // namespace tenon::cpu
