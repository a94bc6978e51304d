// Reduce, Normalize and Softmax.

#include "cuda/steps.h"

namespace tenon::cuda {

Step prepare(const Gpu& gpu, const Reduce& reduce, const Operation& operation) {
  static_assert(static_cast<int>(Reduce::Kind::maximum) == static_cast<int>(Reduction::maximum));
  const Layout& input = operation.inputs[0];
  const bool by_rows = input.shape[2] == 1;
  const Kernel kernel(gpu.card, "reduce.cu", input.type, by_rows ? "reduce_rows" : "reduce_columns",
                      operation.output().size() * (by_rows ? warp_threads : 1));
  return {[kernel, &input, &reduce](const Launch& launch) {
    kernel.launch(launch, ReduceArguments{launch.addresses.input(0), launch.addresses.output(),
                                          input.shape[0], input.shape[1], input.shape[2],
                                          static_cast<Reduction>(reduce.kind)});
  }};
}

Step prepare(const Gpu& gpu, const Normalize& normalize, const Operation& operation) {
  const Layout& output = operation.output();
  const Kernel kernel(gpu.card, "rows.cu", output.type, "normalize",
                      output.shape[0] * warp_threads);
  return {[kernel, &output, &normalize](const Launch& launch) {
    const Addresses at = launch.addresses;
    kernel.launch(launch, NormalizeArguments{at.input(0), at.input(1), at.input(2), at.output(),
                                             output.shape[0], output.shape[1], normalize.epsilon,
                                             normalize.centered});
  }};
}

Step prepare(const Gpu& gpu, const Softmax& softmax, const Operation& operation) {
  const Layout& output = operation.output();
  const Kernel kernel(gpu.card, "rows.cu", output.type, "softmax", output.shape[0] * warp_threads);
  return {[kernel, &output, &softmax](const Launch& launch) {
    kernel.launch(launch, SoftmaxArguments{launch.addresses.input(0), launch.addresses.output(),
                                           output.shape[0], output.shape[1], softmax.logarithm});
  }};
}

}  // namespace tenon::cuda
