#pragma once

#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// For activations of this type, on a GPU of this capability.
std::string quantized_tiles_source(ElementType type, int capability);

/// The weights of a QuantizedGemm, rearranged as quantized_parameters.h says.
Tensor pack_quant_filters(const Tensor& filters, int64_t groups);

}  // namespace tenon::cuda
