// The operators in a model that ONNX Runtime saved with all its optimisations. Their images have
// the shape [N, C, H, W] and hold [N, C / block, H, W, block]. Each becomes a standard operator
// between two changes of layout, and those that meet cancel.
//
// A file does not state its block. As in ONNX Runtime, it is taken to be this CPU's.

#include "base/os/processor.h"
#include "ops/framework/builder.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"
#include "ops/microsoft/coded_weights.h"

namespace tenon {
namespace {

int64_t block_size() {
  const Isa best = supported_isas().back();
  return best == Isa::sse4 || best == Isa::avx2 || best == Isa::avx2_vnni ? 8 : 16;
}

void require_whole_blocks(const Dim& channels) {
  if (channels.is_constant() && channels.value() % block_size() != 0) {
    reject(
        "it has {} channels, and this CPU's blocks have {}. The model was saved for another CPU; "
        "use the original",
        channels.value(), block_size());
  }
}

void blocks_shape(Inference& inference) {
  expect_rank(inference, 0, "the image", 4);
  require_whole_blocks(inference.shape(0)[1]);
  same_shape(inference);
}

void lower_blocks(Lowering& lowering, bool is_blocked) {
  Recorder& recorder = lowering.recorder;
  const Shape shape = lowering.output_shape();
  const int64_t block = block_size();
  const int64_t pixels = shape[2] * shape[3];
  const Shape given = {shape[0], shape[1] / block, is_blocked ? pixels : block,
                       is_blocked ? block : pixels};
  lowering.results = {
      recorder.reshape(transpose_matrices(recorder.reshape(lowering.input(0), given)), shape)};
}

Value* to_blocks(Builder& builder, Value* image) {
  return builder.add("ToBlocks", {image});
}

/// It looks through a few element-wise operators, which do the same in either layout.
Value* find_plain(Builder& builder, Value* blocked, int depth) {
  const Node* maker = blocked->producer;
  if (maker != nullptr && is_operator(*maker, "ToBlocks")) {
    return maker->inputs[0];
  }
  if (maker == nullptr || maker->op->formula == nullptr || depth == 0) {
    return nullptr;
  }
  std::vector<Value*> inputs = maker->inputs;
  for (Value*& input : inputs) {
    if (input == nullptr || input->fact.rank() == 0) {
      continue;
    }
    input =
        input->fact.shape == blocked->fact.shape ? find_plain(builder, input, depth - 1) : nullptr;
    if (input == nullptr) {
      return nullptr;
    }
  }
  return builder.add_node(*maker->op, inputs, maker->attributes, 1).output();
}

Value* from_blocks(Builder& builder, Value* blocked) {
  constexpr int most_depth = 4;
  Value* plain = find_plain(builder, blocked, most_depth);
  return plain != nullptr ? plain : builder.add("FromBlocks", {blocked});
}

void import_reorder_input(Import& node) {
  Builder& builder = node.builder;
  Value* image = node.inputs[0];
  image = node.attributes.flag("channels_last") ? builder.add("MoveChannels", {image}) : image;
  Value* channels = builder.add("Shape", {image}, {{"start", int64_t{1}}, {"end", int64_t{2}}});
  Value* block = builder.integers({block_size()});
  Value* blocks = builder.add(
      "Div", {builder.add("Add", {channels, builder.integers({block_size() - 1})}), block});
  Value* lacking = builder.add("Sub", {builder.add("Mul", {blocks, block}), channels});
  Value* pads =
      builder.add("Concat", {builder.integers({0, 0, 0, 0, 0}), lacking, builder.integers({0, 0})},
                  {{"axis", int64_t{0}}});
  const bool is_whole = lacking->fact.scalar() == 0;
  node.results = {to_blocks(builder, is_whole ? image : builder.add("Pad", {image, pads}))};
}

void import_reorder_output(Import& node) {
  Builder& builder = node.builder;
  Value* image = builder.slice(from_blocks(builder, node.inputs[0]), 1, 0,
                               positive_attribute(node.attributes, "channels"));
  const bool is_last = node.attributes.flag("channels_last");
  node.results = {is_last ? builder.add("MoveChannels", {image}, {{"to_last", int64_t{1}}})
                          : image};
}

/// The filters are [O / block, I / block, H, W, block of I, block of O]. With fewer channels than a
/// block they are [O / block, I, H, W, block], and unless there are groups, the image is plain.
void import_conv(Import& node) {
  Builder& builder = node.builder;
  const Shape shape = weight_shape(node.inputs[1], 4);
  const int64_t block = block_size();
  const int64_t inner = shape[1] < block ? 1 : block;
  require_whole_blocks(shape[0]);
  require_whole_blocks(inner == 1 ? 0 : shape[1]);
  Value* stored = builder.reshape(
      node.inputs[1], {shape[0] / block, shape[1] / inner, shape[2] * shape[3], inner, block});
  node.inputs[1] = builder.reshape(
      builder.add("Transpose", {stored}, {{"perm", Integers{0, 4, 1, 3, 2}}}), shape);
  if (inner > 1 || node.attributes.integer("group", 1) > 1) {
    node.inputs[0] = from_blocks(builder, node.inputs[0]);
  }
  if (node.input(3) != nullptr) {
    node.inputs[3] = from_blocks(builder, node.inputs[3]);
  }
  node.results = {to_blocks(
      builder, delegate(node, "com.microsoft.FusedConv", node.inputs, node.attributes)[0])};
}

void import_layer(Import& node, std::string_view name) {
  node.inputs[0] = from_blocks(node.builder, node.inputs[0]);
  node.results = {to_blocks(node.builder, delegate(node, name, node.inputs, node.attributes)[0])};
}

void import_upsample(Import& node) {
  const auto& scales = node.attributes.required<Integers>("scales");
  node.set_input(
      2, node.builder.constant(make_tensor(ElementType::float32, {std::ssize(scales)}, scales)));
  node.attributes.set("coordinate_transformation_mode",
                      node.attributes.text("coordinate_transformation_mode", "asymmetric"));
  node.attributes.set("nearest_mode", std::string("floor"));
  import_layer(node, "Resize");
}

}  // namespace

constexpr auto nchwc_table = std::to_array<Operator>({
    {.name = "com.microsoft.nchwc.ReorderInput",
     .attributes = "channels_last",
     .import = import_reorder_input},
    {.name = "com.microsoft.nchwc.ReorderOutput",
     .attributes = "channels channels_last",
     .import = import_reorder_output},
    {.name = "com.microsoft.nchwc.Conv",
     .min_inputs = 2,
     .max_inputs = 4,
     .attributes =
         "auto_pad dilations group kernel_shape pads strides activation activation_params",
     .import = import_conv},
    {.name = "com.microsoft.nchwc.MaxPool",
     .attributes = "auto_pad ceil_mode dilations kernel_shape pads strides storage_order",
     .import = [](Import& node) { import_layer(node, "MaxPool"); }},
    {.name = "com.microsoft.nchwc.AveragePool",
     .attributes = "auto_pad ceil_mode dilations kernel_shape pads strides count_include_pad",
     .import = [](Import& node) { import_layer(node, "AveragePool"); }},
    {.name = "com.microsoft.nchwc.GlobalMaxPool",
     .import = [](Import& node) { import_layer(node, "GlobalMaxPool"); }},
    {.name = "com.microsoft.nchwc.GlobalAveragePool",
     .import = [](Import& node) { import_layer(node, "GlobalAveragePool"); }},
    {.name = "com.microsoft.nchwc.Upsample",
     .attributes = "coordinate_transformation_mode mode scales",
     .import = import_upsample},
    {.name = "ToBlocks",
     .internal = true,
     .shape = blocks_shape,
     .lower = [](Lowering& lowering) { lower_blocks(lowering, false); }},
    {.name = "FromBlocks",
     .internal = true,
     .shape = blocks_shape,
     .lower = [](Lowering& lowering) { lower_blocks(lowering, true); }},
});
extern constexpr OperatorTable nchwc_operators = nchwc_table;

}  // namespace tenon
