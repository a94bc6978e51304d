// NhwcConv and NhwcMaxPool. Tenon runs channels-last anyway, so moving the axes costs nothing.

#include "ops/microsoft/channels_last.h"

#include "ops/framework/lowering.h"

namespace tenon {
namespace {

AxisOrder channel_move(const Attributes& attributes, int64_t rank) {
  if (rank < 3) {
    reject("it needs a batch, at least one spatial axis and channels, and has {} axes", rank);
  }
  AxisOrder order = row_major_order(rank);
  std::rotate(order.begin() + 1, attributes.flag("to_last") ? order.begin() + 2 : order.end() - 1,
              order.end());
  return order;
}

void moved_shape(Inference& inference) {
  Dims shape;
  for (const int64_t axis : channel_move(inference.attributes, inference.rank(0))) {
    shape.push_back(inference.shape(0)[axis]);
  }
  inference.set_shape(std::move(shape));
}

void lower_move(Lowering& lowering) {
  const View image = lowering.input(0);
  lowering.results = {permute(image, channel_move(lowering.attributes(), image.rank()))};
}

void import_layer(Import& node, std::string_view name) {
  node.attributes.set("channels_last", int64_t{1});
  node.results = {in_channel_order(node, node.inputs[0], [&](Value* image) {
    node.inputs[0] = image;
    return delegate(node, name, node.inputs, node.attributes)[0];
  })};
}

/// Its filters have their channels last too.
void import_conv(Import& node) {
  node.inputs[1] = node.builder.add("MoveChannels", {node.inputs[1]});
  import_layer(node, "Conv");
}

}  // namespace

Value* in_channel_order(Import& node, Value* image, FunctionRef<Value*(Value*)> layer) {
  const bool is_last = node.attributes.flag("channels_last");
  node.attributes.erase("channels_last");
  if (!is_last) {
    return layer(image);
  }
  Value* result = layer(node.builder.add("MoveChannels", {image}));
  return node.builder.add("MoveChannels", {result}, {{"to_last", int64_t{1}}});
}

constexpr auto channels_last_table = std::to_array<Operator>({
    {.name = "com.microsoft.NhwcConv",
     .min_inputs = 2,
     .max_inputs = 3,
     .attributes = "auto_pad dilations group kernel_shape pads strides",
     .import = import_conv},
    {.name = "com.microsoft.NhwcMaxPool",
     .attributes = "auto_pad ceil_mode dilations kernel_shape pads strides",
     .import = [](Import& node) { import_layer(node, "MaxPool"); }},
    // From the last axis to the second, or back, whatever the rank.
    {.name = "MoveChannels",
     .internal = true,
     .traits = view_traits,
     .shape = moved_shape,
     .lower = lower_move},
});
extern constexpr OperatorTable channels_last_operators = channels_last_table;

}  // namespace tenon
