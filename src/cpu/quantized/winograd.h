#pragma once

// Winograd's algorithm for 3x3 convolutions of quantised values, in output tiles of 2x2 or 4x4. It
// is exact: the transformed operands are whole numbers that fit int16, and the sums wrap around in
// int32 until their common factor comes off.

#include "cpu/device/machine.h"

namespace tenon::cpu {

/// Nothing if the algorithm does not pay for these filters, or if their sums could be too large.
std::optional<Weight> load_winograd_quants(const Machine& machine, const Tensor& filters,
                                           const WeightUse& use);

Step prepare_quantized_winograd(const Machine& machine, const QuantizedGemm& gemm,
                                const Operation& operation);

}  // namespace tenon::cpu
