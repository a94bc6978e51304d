// Every CUDA kernel compiles. This needs NVRTC, and no GPU.

#include <gtest/gtest.h>

#include "../temporary_folder.h"
#include "base/os/files.h"
#include "cuda/attention/attention.h"
#include "cuda/device/steps.h"
#include "cuda/elementwise/maps.h"
#include "cuda/gemm/strided_gemm.h"
#include "cuda/gemm/thin_gemm.h"
#include "cuda/jit/compiler.h"
#include "cuda/jit/kernel_cache.h"
#include "primitive_files.h"
#include "tenon/error.h"
#include "with_nvrtc.h"

namespace tenon::cuda {
namespace {

class Compile : public WithNvrtc<const char*> {
 protected:
  static void expect_compiles(const std::string& source) {
    expect_compiles_for(GetParam(), source);
  }
};

std::string elementwise_source(const Program& program) {
  return maps_source(std::array{Formula(program)});
}

bool is_tiled(const std::string& file) {
  return file == "cuda/gemm/gemm_thin.cu" || file == "cuda/gemm/gemm_ampere.cu" ||
         file == "cuda/gemm/gemm_hopper.cu" || file == "cuda/attention/flash_small.cu" ||
         file == "cuda/attention/flash_ampere.cu" || file == "cuda/attention/flash_hopper.cu";
}

TEST_P(Compile, TiledAttention) {
  const std::string architecture = GetParam();
  const std::array<AttentionForm, 4> forms = {
      {{ElementType::float16, 128, 128},
       {ElementType::bfloat16, 80, 40, true},
       {ElementType::float16, 64, 64, false, true, false, false},
       {ElementType::float16, 256, 224, false, true, false}}};
  if (architecture == "sm_75") {
    GTEST_SKIP() << "sm_75 has only the plain kernel";
  }
  expect_compiles(small_attention_source(forms[2]));
  expect_compiles(
      small_attention_source({ElementType::bfloat16, 24, 16, false, false, true, false}));
  for (const AttentionForm& form : forms) {
    expect_compiles(warp_attention_source(form, {1, 3, form.is_sparse}));
    expect_compiles(warp_attention_source(form, {4, 2, false}));
    if (architecture == "sm_90a") {
      expect_compiles(hopper_attention_source(form));
    }
  }
}

TEST_P(Compile, TiledGemms) {
  const std::string architecture = GetParam();
  if (architecture == "sm_75") {
    GTEST_SKIP() << "sm_75 leaves products to cuBLASLt";
  }
  expect_compiles(ampere_gemm_source(ElementType::float16, Epilogue(), 64, 8));
  expect_compiles(
      ampere_gemm_source(ElementType::bfloat16, Epilogue{.function = Opcode::gelu}, 128, 16));
  expect_compiles(
      ampere_gemm_source(ElementType::float32, Epilogue{.function = Opcode::tanh}, 128, 8));
  for (const auto& [type, epilogue] :
       {std::pair(ElementType::float16, Epilogue{.function = Opcode::gelu}),
        std::pair(ElementType::bfloat16, Epilogue{.function = Opcode::silu}),
        std::pair(ElementType::float32, Epilogue())}) {
    for (const Tiling& tiling : tile_sizes(type)) {
      if (architecture == "sm_90a") {
        expect_compiles(hopper_gemm_source(type, epilogue, tiling));
      }
    }
  }
}

/// x * y + number, in `type`.
Program scaled_sum(ElementType type, double number) {
  Program program;
  const Term x = load_input(program, 0, type);
  return finish(x * load_input(program, 1, type) + number);
}

/// x * x + 3, with the casts that a half type has.
Epilogue epilogue_with_program() {
  Program program;
  const Term x = cast(load_input(program, 0, ElementType::float16), ElementType::float32);
  return {.program =
              std::make_shared<const Program>(finish(cast(x * x + 3, ElementType::float16)))};
}

TEST_P(Compile, ThinGemms) {
  const std::string architecture = GetParam();
  if (architecture == "sm_75") {
    GTEST_SKIP() << "sm_75 leaves products to cuBLASLt";
  }
  expect_compiles(thin_gemm_source(ElementType::float16, epilogue_with_program(), {8, 1, 1, true}));
  expect_compiles(thin_gemm_source(ElementType::bfloat16, {}, {64, 8, 8, false}));
  expect_compiles(thin_gemm_source(ElementType::float32, {}, {32, 2, 4, true}));
  expect_compiles(strided_gemm_source(ElementType::float16, true));
  expect_compiles(strided_gemm_source(ElementType::float32, true));
  if (architecture == "sm_90a") {
    expect_compiles(hopper_gemm_source(ElementType::float16, epilogue_with_program(), {128, 256}));
  }
}

TEST_P(Compile, SeveralMapsInOneKernel) {
  expect_compiles(maps_source(std::array{Formula(scaled_sum(ElementType::int8, 1)),
                                         Formula(*epilogue_with_program().program)}));
}

TEST_P(Compile, JoinedPrograms) {
  const Program program = scaled_sum(ElementType::float32, 1);
  for (const Primitive& primitive :
       std::array<Primitive, 3>{Normalize{}, Softmax{}, Reduce{Reduce::Kind::maximum}}) {
    expect_compiles(joined_source(primitive, ElementType::float32, &program, &program, 1));
  }
  const Program positions = scaled_sum(ElementType::int64, 1);
  expect_compiles(rope_source(ElementType::float16, &positions));
}

TEST(ProgramSource, DoesNotDependOnConstantsThatMayBeSizes) {
  for (const ElementType type : {ElementType::int64, ElementType::float32}) {
    EXPECT_EQ(elementwise_source(scaled_sum(type, 17)), elementwise_source(scaled_sum(type, 128)));
  }
}

TEST_P(Compile, EveryFileForEveryType) {
  ASSERT_GE(module_files().size(), 5);
  for (const std::string& file : module_files()) {
    if (std::ranges::count(primitive_files, file) > 0) {
      continue;
    }
    if (file.starts_with("cuda/quantized/")) {
      continue;  // See quantized_compile_test.cpp.
    }
    for (const ElementType type : all_element_types()) {
      const bool takes_only_floats = file == "cuda/attention/rope.cu" ||
                                     file == "cuda/reduce/norm_softmax.cu" ||
                                     file == "cuda/attention/attention_plain.cu";
      const bool computes =
          !is_narrow(type) && !is_opaque(type) && (!takes_only_floats || is_float(type));
      if (file == "cuda/indexing/copy_gather.cu" ? type == moved_as(type)
                                                 : computes && !is_tiled(file)) {
        expect_compiles(module_source(file, type));
      }
    }
  }
}

/// Those that kernels compute in: all but the narrow and the opaque ones.
constexpr auto arithmetic_types = [] {
  using enum ElementType;
  return std::array{float32, float64, float16, bfloat16, int8,   int16,  int32,
                    int64,   uint8,   uint16,  uint32,   uint64, boolean};
}();

/// A program with every instruction that operators can apply to this type.
Program every_instruction(ElementType type) {
  Program program;
  const Term x = load_input(program, 0, type);
  for (const ElementType other : arithmetic_types) {
    cast(x, other);
  }
  cast(append(program, {Opcode::position, ElementType::int64}), type);
  select(x.constant(1) < x, x, x);
  for (auto number = static_cast<int>(Opcode::negate);
       !is_half(type) && number < static_cast<int>(Opcode::select); ++number) {
    const auto opcode = static_cast<Opcode>(number);
    if (is_float(type) && opcode >= Opcode::bit_and && opcode <= Opcode::shift_right) {
      continue;
    }
    if (operand_count(opcode) == 2) {
      apply(opcode, x, x);
    } else if (is_float(type) || opcode <= Opcode::abs) {
      apply(opcode, x);
    }
  }
  return program;
}

TEST_P(Compile, EveryInstructionForEveryType) {
  for (const ElementType type : arithmetic_types) {
    expect_compiles(elementwise_source(every_instruction(type)));
  }
}

TEST_P(Compile, NarrowTypes) {
  Program program;
  Term chained = load_input(program, 0, ElementType::float16);
  for (const ElementType type : all_element_types()) {
    if (is_narrow(type)) {
      const Term x = load_input(program, 0, type);
      chained = select(apply(Opcode::equal, x, x.constant(1)), cast(chained, type), x);
    }
  }
  expect_compiles(elementwise_source(program));
}

TEST_P(Compile, FillsTheCacheAndReportsErrors) {
  const std::string source = module_source("cuda/indexing/copy_gather.cu", ElementType::uint8);
  const std::string image = compile(source, GetParam());
  const std::filesystem::path entry = *std::filesystem::directory_iterator(kernel_cache_folder());
  const auto written = last_write_time(entry);
  EXPECT_EQ(compile(source, GetParam()), image);
  EXPECT_EQ(last_write_time(entry), written);
  EXPECT_THROW(compile("nonsense", GetParam()), Error);
}

class NewerGpu : public WithNvrtc<int> {};

TEST_P(NewerGpu, GetsItsOwnCodeOrPtxForAnOlderOne) {
  const std::vector<int>& known = nvrtc().capabilities;
  const std::string architecture = architecture_for(GetParam());
  const std::string image =
      compile(ampere_gemm_source(ElementType::float16, Epilogue(), 64, 8), architecture);
  if (std::ranges::count(known, GetParam()) > 0) {
    EXPECT_EQ(architecture, "sm_" + std::to_string(GetParam()));
    EXPECT_TRUE(image.starts_with("\177ELF"));
    return;
  }
  const std::string older = std::to_string(std::ranges::lower_bound(known, GetParam())[-1]);
  EXPECT_EQ(architecture, "compute_" + older);
  EXPECT_NE(image.find(".target sm_" + older), std::string::npos);
  // Such a GPU starts each kernel early.
  EXPECT_NE(image.find("griddepcontrol.wait"), std::string::npos);
}

INSTANTIATE_TEST_SUITE_P(Capabilities, NewerGpu, testing::Values(103, 120, 121, 999));

INSTANTIATE_TEST_SUITE_P(Architectures, Compile, testing::Values("sm_75", "sm_80", "sm_90a"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace tenon::cuda
