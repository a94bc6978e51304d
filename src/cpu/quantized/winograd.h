#pragma once

// Winograd's algorithm for 3x3 convolutions of quantised values, in tiles of 2x2. It needs only
// sums and differences, so in int16 it is exact. Without VNNI, it is what keeps int8 ahead of
// float32.

#include "cpu/device/machine.h"

namespace tenon::cpu {

bool suits_quantized_winograd(const Shape& filter_shape, const WeightUse& use);

Weight load_winograd_quants(const Machine& machine, const Tensor& filters);

Step prepare_quantized_winograd(const Machine& machine, const QuantizedGemm& gemm,
                                const Operation& operation);

}  // namespace tenon::cpu
