// The kernels for quantised weights compile. This needs NVRTC, and no GPU.

#include <gtest/gtest.h>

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
  const ElementType type = GetParam() == 80 ? int8 : uint8;
  expect_compiles(quantized_tiles_source(type, GetParam()));
  expect_compiles(module_source("cuda/quantized/quantized_groups.cu", type));
}

INSTANTIATE_TEST_SUITE_P(Capabilities, CompileQuantized, testing::Values(75, 80, 90));

}  // namespace
}  // namespace tenon::cuda
