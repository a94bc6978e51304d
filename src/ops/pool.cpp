// Pooling. Like Conv, it works channels-last.

#include "ops/core/builder.h"
#include "ops/core/lowering.h"
#include "ops/core/sliding_window.h"

namespace tenon {
namespace {

void pool_shape(Inference& inference) {
  require_image(inference);
  const Dims& image = inference.shape(0);
  const auto& kernel = inference.attributes.required<Integers>("kernel_shape");
  inference.set_shape(windowed_shape(inference.attributes, image, kernel, image[1]));
}

void lower_pool(Lowering& lowering, Pool::Kind kind) {
  Recorder& recorder = lowering.recorder;
  const View image = lowering.input(0);
  const auto& kernel = lowering.attributes().required<Integers>("kernel_shape");
  const AxisOrder order = channels_last_order(image.rank());
  const View source = permute(recorder.dense(image, order), order);
  const View result = recorder.allocate(image.type, lowering.output_shape(), order);
  recorder.emit(Pool{kind, window_of(lowering.attributes(), image.shape, kernel)}, {source},
                permute(result, order));
  lowering.results = {result};
}

void import_max_pool(Import& node) {
  if (node.outputs_read > 1) {
    fail(ErrorCode::not_implemented, "its second output, the indices, is not supported");
  }
  node.output_count = 1;
}

void lower_average_pool(Lowering& lowering) {
  const bool counts_padding = lowering.attributes().flag("count_include_pad");
  lower_pool(lowering, counts_padding ? Pool::Kind::average_with_padding : Pool::Kind::average);
}

void reduce_over_space(Import& node, std::string_view reduction) {
  Value* image = node.inputs[0];
  node.results = {node.builder.add(reduction, {image, node.builder.axes_from(2, image)},
                                   {{"noop_with_empty_axes", int64_t{1}}})};
}

constexpr auto operators = std::to_array<Operator>({
    {.name = "MaxPool",
     .max_outputs = 2,
     .attributes = "auto_pad ceil_mode dilations kernel_shape pads storage_order strides",
     .accepts = Accepts::numbers,
     .import = import_max_pool,
     .shape = pool_shape,
     .lower = [](Lowering& lowering) { lower_pool(lowering, Pool::Kind::maximum); }},
    {.name = "AveragePool",
     .attributes = "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides",
     .accepts = Accepts::floats,
     .shape = pool_shape,
     .lower = lower_average_pool},
    {.name = "GlobalAveragePool",
     .import = [](Import& node) { reduce_over_space(node, "ReduceMean"); }},
    {.name = "GlobalMaxPool", .import = [](Import& node) { reduce_over_space(node, "ReduceMax"); }},
});

}  // namespace

std::span<const Operator> pool_operators() {
  return operators;
}

}  // namespace tenon
