#include "cuda/kernels/training_parameters.h"
#include "cuda/steps.h"

namespace tenon::cuda {
namespace {

constexpr std::string_view file = "row_gradients.cu";

CrossEntropyArguments arguments_for(const Layout& scores) {
  CrossEntropyArguments a{};
  a.rows = scores.shape[0];
  a.length = scores.shape[1];
  a.score_stride = scores.strides[0];
  return a;
}

}  // namespace

Step prepare(const Gpu& gpu, const NormalizeGradient& primitive, const Operation& operation) {
  const Layout& output = operation.output();
  const int64_t rows = output.shape[0];
  const int64_t length = output.shape[1];
  const int64_t groups = ceil_div(rows, norm_block_rows);
  const Kernel differentiate(gpu.card, file, output.type, "norm_gradient", groups * block_threads);
  const Kernel sum(gpu.card, file, output.type, "sum_norm_parts",
                   ceil_div(2 * length, summed_columns) * block_threads);
  const auto run = [=](const Launch& launch) {
    const Addresses at = launch.addresses;
    const NormGradientArguments a{at.input(0),  at.input(1),       at.input(2),       at.output(0),
                                  at.output(1), at.output(2),      launch.scratch,    rows,
                                  length,       primitive.epsilon, primitive.centered};
    differentiate.launch(launch, a);
    sum.launch(launch, a);
  };
  return {run, 2 * groups * length * std::max<int64_t>(width_of(output.type), sizeof(float))};
}

Step prepare(const Gpu& gpu, const LogSumExp& /*primitive*/, const Operation& operation) {
  const CrossEntropyArguments fixed = arguments_for(operation.inputs[0]);
  const Kernel kernel(gpu.card, file, operation.inputs[0].type, "log_sum_exp",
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
  const Kernel kernel(gpu.card, file, operation.output().type, "cross_entropy_gradient",
                      fixed.rows * block_threads);
  return {[=](const Launch& launch) {
    CrossEntropyArguments a = fixed;
    a.scores = launch.addresses.input(0);
    a.log_sums = launch.addresses.inputs[1];
    a.labels = launch.addresses.input<Index>(2);
    a.factors = launch.addresses.input(3);
    a.gradient = launch.addresses.output();
    kernel.launch(launch, a);
  }};
}

}  // namespace tenon::cuda
