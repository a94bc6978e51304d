#pragma once

#include "passes/rewrite.h"
#include "primitives/quantized_gemm.h"

namespace tenon {

/// Of a QuantizeElements or DequantizeElements between float32 and bytes, whose parameters are
/// constant numbers. The scale must be positive and leave room for its reciprocal.
std::optional<Quantization> fixed_quantization(const Node* node);

}  // namespace tenon
