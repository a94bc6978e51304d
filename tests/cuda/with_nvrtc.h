#pragma once

#include <gtest/gtest.h>

#include <cstdlib>

#include "../temporary_folder.h"
#include "base/os/files.h"
#include "cuda/jit/compiler.h"
#include "tenon/error.h"

namespace tenon::cuda {

/// A test that is skipped without NVRTC, unless TENON_REQUIRE_NVRTC is set: to 1, or to the version
/// that must be found. It needs no GPU.
template <typename Parameter>
class WithNvrtc : public testing::TestWithParam<Parameter> {
 protected:
  void SetUp() override {
    // An empty cache, so that NVRTC really runs.
    setenv("TENON_CACHE_DIR", cache_.path().c_str(), 1);
    try {
      const std::string& version = nvrtc().version;
      const std::string required = environment_variable("TENON_REQUIRE_NVRTC");
      ASSERT_TRUE(required.empty() || required == "1" || required == version) << version;
    } catch (const Error& error) {
      ASSERT_EQ(environment_variable("TENON_REQUIRE_NVRTC"), "") << error.what();
      GTEST_SKIP() << error.what();
    }
  }

 private:
  TemporaryFolder cache_;
};

inline void expect_compiles_for(const std::string& architecture, const std::string& source) {
  const auto [image, log] = run_nvrtc(source, architecture);
  EXPECT_TRUE(image.starts_with("\177ELF")) << source;
  // C7510 to C7519 say that each wgmma waits for the one before, which halves a kernel's speed.
  EXPECT_EQ(log.find("C751"), std::string::npos) << log << source;
}

}  // namespace tenon::cuda
