#pragma once

// Quantised convolutions with one filter for each channel.

#include "cpu/device/machine.h"

namespace tenon::cpu {

/// As words of two int16: [pairs of window rows, taps along a row, channels in whole vectors].
Weight load_depthwise_quants(const Machine& machine, const Tensor& filters);

Step prepare_quantized_depthwise(const Machine& machine, const QuantizedGemm& gemm,
                                 const Operation& operation);

}  // namespace tenon::cpu
