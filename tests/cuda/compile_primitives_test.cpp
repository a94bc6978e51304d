// The kernels of primitive_files.h compile. This needs NVRTC, and no GPU.

#include <gtest/gtest.h>

#include "cuda/attention/attention.h"
#include "cuda/conv/convolution.h"
#include "cuda/conv/depthwise_gradient.h"
#include "cuda/conv/strips.h"
#include "cuda/device/steps.h"
#include "cuda/jit/compiler.h"
#include "primitive_files.h"
#include "with_nvrtc.h"

namespace tenon::cuda {
namespace {

constexpr std::array architectures = {"sm_75", "sm_80", "sm_90a"};

/// One type for each branch that the file's code takes.
std::vector<ElementType> types_for(std::string_view file) {
  using enum ElementType;
  if (file == "cuda/indexing/scatter.cu") {
    return {float16, int4, uint64, boolean};
  }
  if (file == "cuda/reduce/sort.cu" || file == "cuda/reduce/scan.cu") {
    return {float8e4m3fn, float64, int8, uint64};
  }
  if (file == "cuda/training/row_gradients.cu" || file == "cuda/reduce/column_sums.cu" ||
      file == "cuda/conv/filter_gradient.cu" || file == "cuda/image/roi_pool.cu") {
    return {bfloat16, float32, float64};
  }
  if (file == "cuda/gemm/strided_gemm.cu") {
    return {bfloat16};
  }
  if (file == "cuda/gemm/grouped_matmul.cu") {
    return {float16, bfloat16, float32, float64};
  }
  return file == "cuda/recurrent/recurrence.cu" ? std::vector{float32, float64}
                                                : std::vector{float32};
}

std::vector<std::string> sources_of(std::string_view file) {
  if (file == "cuda/attention/flash_float.cu") {
    return {float_attention_source(false), float_attention_source(true)};
  }
  if (file == "cuda/attention/flash_training.cu") {
    return {flash_training_source(ElementType::float16, 32, false, false, false),
            flash_training_source(ElementType::float32, 32, false, false, false),
            flash_training_source(ElementType::bfloat16, 128, true, true, false)};
  }
  if (file == "cuda/image/sample.cu") {
    return {sample_source(ElementType::float32, 2), sample_source(ElementType::float64, 3)};
  }
  if (file == "cuda/conv/depthwise_gradient.cu") {
    return {depthwise_gradient_source(ElementType::float16, 3, 2),
            depthwise_gradient_source(ElementType::float64, 2, 1)};
  }
  if (file == "cuda/conv/strips.cu") {
    const Window window = {{.size = 3}, {.size = 5, .stride = 2}};
    return {strips_source(Convolution{window, 1, {.function = Opcode::silu}}, ElementType::float16,
                          4, true),
            strips_source(Pool{Pool::Kind::maximum, window}, ElementType::bfloat16, 1, false),
            strips_source(Pool{Pool::Kind::average, window}, ElementType::float64, 1, false)};
  }
  if (file == "cuda/conv/filter_gradient_tiles.cu") {
    return {filter_gradient_source(ElementType::float16, 64, 16, 8),
            filter_gradient_source(ElementType::float32, 128, 8, 16)};
  }
  std::vector<std::string> sources;
  for (const ElementType type : types_for(file)) {
    sources.push_back(module_source(file, type));
  }
  return sources;
}

class CompilePrimitive : public WithNvrtc<std::string_view> {};

/// The sources take turns on the architectures until each of both has been met.
TEST_P(CompilePrimitive, OnEveryArchitecture) {
  const std::vector<std::string> sources = sources_of(GetParam());
  const bool needs_sm_80 = GetParam() == "cuda/attention/flash_training.cu" ||
                           GetParam() == "cuda/conv/filter_gradient_tiles.cu";
  const auto targets = std::span(architectures).subspan(needs_sm_80 ? 1 : 0);
  for (size_t turn = 0; turn < std::max(sources.size(), targets.size()); ++turn) {
    expect_compiles_for(targets[turn % targets.size()], sources[turn % sources.size()]);
  }
}

INSTANTIATE_TEST_SUITE_P(Files, CompilePrimitive, testing::ValuesIn(primitive_files),
                         [](const auto& test) {
                           return std::filesystem::path(test.param).stem().string();
                         });

}  // namespace
}  // namespace tenon::cuda
