#pragma once

#include "cpu/device/machine.h"

namespace tenon::cpu {

/// The int8 weights of a QuantizedGemm, in the form that its step reads.
Weight load_quant_filters(const Machine& machine, const Tensor& filters, const WeightUse& use);

}  // namespace tenon::cpu
