#include "cuda/gemm/strided_gemm.h"

#include "base/error.h"
#include "cuda/jit/compiler.h"

namespace tenon::cuda {

std::string strided_gemm_source(ElementType type, bool uses_tensor_cores) {
  return (uses_tensor_cores ? "#define USES_TENSOR_CORES\n" : "") +
         module_source("cuda/gemm/strided_gemm.cu", type);
}

Step prepare_strided_gemm(const Gpu& gpu, const StridedGemm& gemm) {
  const StridedGemmArguments& fixed = gemm.arguments;
  const int64_t tiles = fixed.batches.count * ceil_div(fixed.rows, strided_gemm_side) *
                        ceil_div(fixed.columns, strided_gemm_side);
  const Kernel kernel(gpu.device,
                      strided_gemm_source(gemm.type, has_tensor_cores_for(gpu, gemm.type)),
                      "multiply_batch", tiles * block_threads);
  return {[kernel, fixed](const Launch& launch) {
    StridedGemmArguments arguments = fixed;
    arguments.left.batch.data = launch.addresses.inputs[0].pointer();
    arguments.right.batch.data = launch.addresses.inputs[1].pointer();
    arguments.output.batch.data = launch.addresses.output();
    kernel.launch(launch, arguments);
  }};
}

}  // namespace tenon::cuda
