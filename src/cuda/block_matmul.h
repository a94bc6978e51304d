#pragma once

#include "cuda/kernel.h"

namespace tenon::cuda {

/// What block_matmul.cu is compiled for.
struct BlockForm {
  ElementType type;
  int64_t bits;
  int64_t block_size;
  bool has_zeros;
  bool uses_tensor_cores;
};

std::string block_matmul_source(const BlockForm& form);

/// The codes, scales or zeros of a BlockMatMul, rearranged as kernels/block_parameters.h says.
Tensor pack_block_weights(const Tensor& weights);

}  // namespace tenon::cuda
