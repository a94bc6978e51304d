#pragma once

// The host's side of strided_gemm.cu.

#include "cuda/gemm/strided_gemm_parameters.h"
#include "cuda/jit/kernel.h"

namespace tenon::cuda {

struct StridedGemm {
  ElementType type;
  /// Without their addresses.
  StridedGemmArguments arguments;
};

/// Its inputs are the left and the right matrices.
Step prepare_strided_gemm(const Gpu& gpu, const StridedGemm& gemm);

std::string strided_gemm_source(ElementType type, bool uses_tensor_cores);

}  // namespace tenon::cuda
