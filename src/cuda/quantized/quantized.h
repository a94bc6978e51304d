#pragma once

#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// What block_matmul.cu is compiled for.
struct BlockForm {
  ElementType type;
  int64_t bits;
  int64_t block_size;
  bool has_zeros;
  int capability;

  bool uses_tensor_cores() const { return is_half(type) && capability >= 80; }
  /// Whether there is a kernel for a single row.
  bool takes_row() const { return uses_tensor_cores() && bits == 4 && block_size >= 32; }
};

std::string block_matmul_source(const BlockForm& form);

/// The quantised values, scales or zeros of a BlockMatMul, rearranged as block_parameters.h says.
Tensor pack_block_weights(const Tensor& weights);

/// For activations of this type, on a GPU of this capability.
std::string quantized_tiles_source(ElementType type, int capability);

/// The weights of a QuantizedGemm, rearranged as quantized_parameters.h says.
Tensor pack_quant_filters(const Tensor& filters, int64_t groups);

}  // namespace tenon::cuda
