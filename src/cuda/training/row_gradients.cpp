#include "base/error.h"
#include "cuda/device/steps.h"
#include "cuda/elementwise/joined_program.h"
#include "cuda/jit/compiler.h"
#include "cuda/training/training_parameters.h"

namespace tenon::cuda {
namespace {

constexpr std::string_view file = "cuda/training/row_gradients.cu";

CrossEntropyArguments arguments_for(const Layout& scores) {
  CrossEntropyArguments a{};
  a.rows = scores.shape[0];
  a.length = scores.shape[1];
  a.score_stride = scores.strides[0];
  return a;
}

/// `before` is null, or the element-wise operation that makes the result's gradient.
Step prepare_norm(const Gpu& gpu, const Operation* before, const Operation& operation) {
  const auto& primitive = std::get<NormalizeGradient>(operation.primitive);
  const Layout& output = operation.output();
  const int64_t rows = output.shape[0];
  const int64_t length = output.shape[1];
  const int64_t groups = ceil_div(rows, norm_block_rows);
  std::string source = module_source(file, output.type);
  std::optional<ProgramCall> call;
  if (before != nullptr) {
    const Program& program = *std::get<Elementwise>(before->primitive).program;
    source = fmt::format("#define ELEMENT {}\n#define BEFORE\n{}#include \"{}\"\n",
                         kernel_type_name(output.type), program_struct(program, "Before"), file);
    call.emplace(*before);
  }
  const Kernel differentiate(gpu.device, source, "norm_gradient", groups * block_threads);
  const Kernel sum(gpu.device, source, "sum_norm_parts",
                   ceil_div(2 * length, summed_columns) * block_threads);
  const auto run = [=, &operation](const Launch& launch) {
    ProgramOperands operands;
    Addresses at = launch.addresses;
    if (call) {
      call->bind(at, operands);
      at = addresses_after(*before, operation, at);
    }
    const NormGradientArguments a{at.input(0),
                                  at.input(1),
                                  at.input(2),
                                  at.output(0),
                                  at.output(1),
                                  at.output(2),
                                  launch.scratch.pointer(),
                                  rows,
                                  length,
                                  primitive.epsilon,
                                  primitive.centered};
    differentiate.launch(launch, a, operands);
    sum.launch(launch, a);
  };
  return {.run = run,
          .scratch_bytes =
              2 * groups * length * std::max<int64_t>(width_of(output.type), sizeof(float)),
          .operation_count = call ? 2U : 1U};
}

}  // namespace

std::optional<Step> join_norm_gradient(const Gpu& gpu, std::span<const Link> chain) {
  constexpr int64_t most_lanes = 8;
  const Operation& before = *chain[0].operation;
  const Operation& norm = *chain[1].operation;
  if (!std::holds_alternative<NormalizeGradient>(norm.primitive) || chain[1].input != 2 ||
      !can_join(chain[0]) || norm.output().shape[1] % most_lanes != 0 ||
      !ProgramCall(before).has_whole_lanes(most_lanes)) {
    return std::nullopt;
  }
  return prepare_norm(gpu, &before, norm);
}

Step prepare(const Gpu& gpu, const NormalizeGradient& /*primitive*/, const Operation& operation) {
  return prepare_norm(gpu, nullptr, operation);
}

Step prepare(const Gpu& gpu, const LogSumExp& /*primitive*/, const Operation& operation) {
  const CrossEntropyArguments fixed = arguments_for(operation.inputs[0]);
  const Kernel kernel(gpu.device, file, operation.inputs[0].type, "log_sum_exp",
                      fixed.rows * block_threads);
  return {[=](const Launch& launch) {
    CrossEntropyArguments a = fixed;
    a.scores = launch.addresses.input(0);
    a.log_sums = launch.addresses.output();
    kernel.launch(launch, a);
  }};
}

Step prepare(const Gpu& gpu, const CrossEntropyGradient& /*primitive*/,
             const Operation& operation) {
  CrossEntropyArguments fixed = arguments_for(operation.inputs[0]);
  fixed.gradient_stride = operation.output().strides[0];
  const Kernel kernel(gpu.device, file, operation.output().type, "cross_entropy_gradient",
                      fixed.rows * block_threads);
  return {[=](const Launch& launch) {
    CrossEntropyArguments a = fixed;
    a.scores = launch.addresses.input(0);
    a.log_sums = launch.addresses.inputs[1].pointer();
    a.labels = launch.addresses.input<Index>(2);
    a.factors = launch.addresses.input(3);
    a.gradient = launch.addresses.output();
    kernel.launch(launch, a);
  }};
}

}  // namespace tenon::cuda
