// The kernels for quantised weights compile. This needs NVRTC, and no card.

#include <gtest/gtest.h>

#include <cstdlib>

#include "../temporary_folder.h"
#include "base/files.h"
#include "cuda/block_matmul.h"
#include "cuda/compiler.h"
#include "cuda/quantized_product.h"
#include "tenon/error.h"

namespace tenon::cuda {
namespace {

using enum ElementType;

/// Its parameter is a capability.
class CompileQuantized : public testing::TestWithParam<int> {
 protected:
  void SetUp() override {
    setenv("TENON_CACHE_DIR", cache_.path().c_str(), 1);
    try {
      nvrtc();
    } catch (const Error& error) {
      ASSERT_EQ(environment_variable("TENON_REQUIRE_NVRTC"), "") << error.what();
      GTEST_SKIP() << error.what();
    }
  }

  static void expect_compiles(const std::string& source) {
    const std::string architecture =
        GetParam() == 90 ? "sm_90a" : "sm_" + std::to_string(GetParam());
    EXPECT_TRUE(compile(source, architecture).starts_with("\177ELF")) << source;
  }

 private:
  TemporaryFolder cache_;
};

TEST_P(CompileQuantized, Blocks) {
  expect_compiles(block_matmul_source({float16, 4, 32, false, GetParam()}));
  expect_compiles(block_matmul_source({bfloat16, 4, 16, true, GetParam()}));
  expect_compiles(block_matmul_source({float16, 8, 64, true, GetParam()}));
  expect_compiles(block_matmul_source({bfloat16, 4, 64, true, GetParam()}));
  expect_compiles(block_matmul_source({float32, 4, 128, true, GetParam()}));
}

TEST_P(CompileQuantized, Codes) {
  const ElementType type = GetParam() == 80 ? int8 : uint8;
  expect_compiles(quantized_tiles_source(type, GetParam()));
  expect_compiles(module_source("quantized_groups.cu", type));
}

INSTANTIATE_TEST_SUITE_P(Capabilities, CompileQuantized, testing::Values(75, 80, 90));

}  // namespace
}  // namespace tenon::cuda
