#pragma once

#include "cpu/device/machine.h"

namespace tenon::cpu {

/// The int8 weights of a QuantizedProduct, in the form that its step reads.
Weight load_code_filters(const Machine& machine, const Tensor& filters, const WeightUse& use);

}  // namespace tenon::cpu
