// Reduce, Normalize, Softmax and Attention.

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

Step prepare(const Gpu& gpu, const Attention& attention, const Operation& operation) {
  const bool is_plain = !attention.masked_rows_to_zero && attention.softcap == 0 &&
                        attention.keys_before == Attention::unbounded &&
                        attention.keys_after == Attention::unbounded &&
                        operation.inputs[Attention::key].shape[1] == operation.output().shape[1] &&
                        std::none_of(operation.inputs.begin() + Attention::sinks,
                                     operation.inputs.end(), std::mem_fn(&Layout::is_present));
  if (!is_plain) {
    return host_step(operation);
  }
  const std::vector<Layout>& inputs = operation.inputs;
  const Layout& output = operation.output();
  const AttentionArguments fixed{
      .rows = extents_of({output.shape[0], output.shape[1], output.shape[2]}),
      .query = strided(inputs[0].strides),
      .key = strided(inputs[1].strides),
      .value = strided(inputs[2].strides),
      .mask = strided(inputs[3].strides),
      .output = strided(output.strides),
      .keys = inputs[1].shape[2],
      .depth = inputs[1].shape[3],
      .value_depth = output.shape[3],
      .scale = attention.scale,
      .nan_weights_to_zero = attention.nan_weights_to_zero};
  const int64_t warps = fixed.rows.count * ceil_div(output.shape[3], attention_columns);
  const Kernel kernel(gpu.card, "rows.cu", output.type, "attention", warps * warp_threads);
  return {[=](const Launch& launch) {
    AttentionArguments arguments = fixed;
    arguments.query.data = launch.addresses.inputs[0];
    arguments.key.data = launch.addresses.inputs[1];
    arguments.value.data = launch.addresses.inputs[2];
    arguments.mask.data = launch.addresses.inputs[3];
    arguments.output.data = launch.addresses.output();
    kernel.launch(launch, arguments);
  }};
}

}  // namespace tenon::cuda
