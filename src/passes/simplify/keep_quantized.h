#pragma once

#include "passes/rewrite.h"
#include "primitives/quantized_gemm.h"

namespace tenon {

/// Of a QuantizeElements or DequantizeElements between `real` and bytes, whose parameters are
/// constant numbers. The scale must be positive and leave room for its reciprocal. The bytes are
/// integers, unless it `takes_float8`.
std::optional<Quantization> fixed_quantization(const Node* node,
                                               ElementType real = ElementType::float32,
                                               bool takes_float8 = false);

/// The zero point of such a node is left out, or is a constant of zeros.
bool lacks_zero(const Node& node);

}  // namespace tenon
