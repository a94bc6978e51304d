// The kernels for quantised weights compile. This needs NVRTC, and no GPU.

#include <gtest/gtest.h>

#include "cuda/driver/libraries.h"
#include "cuda/jit/compiler.h"
#include "cuda/quantized/quantized.h"
#include "with_nvrtc.h"

namespace tenon::cuda {
namespace {

using enum ElementType;

/// Its parameter is a capability.
class CompileQuantized : public WithNvrtc<int> {
 protected:
  static void expect_compiles(const std::string& source) {
    expect_compiles_for(GetParam() == 90 ? "sm_90a" : "sm_" + std::to_string(GetParam()), source);
  }
};

TEST_P(CompileQuantized, Blocks) {
  expect_compiles(block_matmul_source({float16, 4, 32, false, GetParam()}));
  expect_compiles(block_matmul_source({bfloat16, 4, 16, true, GetParam()}));
  expect_compiles(block_matmul_source({float16, 8, 64, true, GetParam()}));
  expect_compiles(block_matmul_source({bfloat16, 4, 64, true, GetParam()}));
  expect_compiles(block_matmul_source({float32, 4, 128, true, GetParam()}));
}

TEST_P(CompileQuantized, Quants) {
  const bool is_signed = GetParam() == 80 || (GetParam() == 90 && !nvrtc().mixes_signs);
  const ElementType type = is_signed ? int8 : uint8;
  for (const QuantizedKernelForm& form :
       {QuantizedKernelForm{type, type, type, true, false, Activation::none, 16},
        QuantizedKernelForm{type, bfloat16, bfloat16, false, false, Activation::gelu, 4},
        QuantizedKernelForm{type, int32}}) {
    expect_compiles(quantized_tiles_source(form, GetParam()));
    expect_compiles(quantized_groups_source(form));
    if (GetParam() == hopper_capability) {
      expect_compiles(quantized_hopper_source(form, {128, 128}, 64));
    }
  }
  if (GetParam() == hopper_capability) {
    for (const ElementType result : {float16, float8e4m3fn}) {
      expect_compiles(quantized_hopper_source(
          {float8e4m3fn, result, float16, false, true, Activation::none, 16}, {128, 128}, 128));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Capabilities, CompileQuantized, testing::Values(75, 80, 90));

}  // namespace
}  // namespace tenon::cuda
