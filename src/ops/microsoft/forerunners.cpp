// Operators that com.microsoft had before the standard, or that differ little from one of its own.

#include "ops/framework/builder.h"
#include "ops/framework/inference.h"

namespace tenon {
namespace {

using enum ElementType;

void import_standard(Import& node, std::string_view name) {
  node.results = delegate(node, name, node.inputs, node.attributes);
}

/// For an input that may have one axis of size 1. It may be left out.
Value* as_scalar(Builder& builder, Value* value) {
  return value == nullptr ? nullptr : builder.reshape(value, {});
}

void import_expand_dims(Import& node) {
  Builder& builder = node.builder;
  Value* axes = builder.reshape(builder.cast(node.inputs[1], int64), {1});
  node.results = {builder.add("Unsqueeze", {node.inputs[0], axes})};
}

void import_pad(Import& node) {
  node.inputs = {node.inputs[0], node.builder.reshape(node.inputs[1], {-1}),
                 as_scalar(node.builder, node.input(2))};
  import_standard(node, "Pad");
}

void import_range(Import& node) {
  Builder& builder = node.builder;
  Value* step =
      node.input(2) != nullptr ? node.inputs[2] : builder.scalar(node.inputs[0]->fact.type, 1);
  node.inputs = {as_scalar(builder, node.inputs[0]), as_scalar(builder, node.inputs[1]),
                 as_scalar(builder, step)};
  import_standard(node, "Range");
}

void import_unique(Import& node) {
  const std::vector<Value*> all =
      delegate(node, "Unique", node.inputs, {{"sorted", int64_t{0}}}, 4);
  node.results = {all[0], all[2], all[3]};
}

void import_matmul_integer16(Import& node) {
  Builder& builder = node.builder;
  const bool is_unsigned =
      node.inputs[0]->fact.type == uint16 && node.inputs[1]->fact.type == uint16;
  const ElementType type = is_unsigned ? uint32 : int32;
  node.results = {builder.add(
      "MatMul", {builder.cast(node.inputs[0], type), builder.cast(node.inputs[1], type)})};
}

/// The pads cut the result, so those that a run gives become a Slice.
void import_dynamic_conv_transpose(Import& node) {
  Builder& builder = node.builder;
  Value* pads = node.input(2);
  if (pads != nullptr && pads->is_constant()) {
    node.attributes.set("pads", std::exchange(pads, nullptr)->fact.integers().value_or(Integers()));
  }
  Value* whole = delegate(node, "ConvTranspose", {node.inputs[0], node.inputs[1], node.input(3)},
                          node.attributes)[0];
  if (pads == nullptr) {
    node.results = {whole};
    return;
  }
  const std::vector<Value*> sides = delegate(node, "Split", {pads}, {}, 2);
  Value* ends =
      builder.add("Sub", {builder.add("Shape", {whole}, {{"start", int64_t{2}}}), sides[1]});
  node.results = {builder.add("Slice", {whole, sides[0], ends, builder.axes_from(2, whole)})};
}

void import_masked_pool(Import& node) {
  node.remark(
      "MaxpoolWithMask hides exactly what its mask marks. ONNX Runtime also hides the rest of a "
      "window's line, and gives all images the first one's mask");
  Builder& builder = node.builder;
  Value* lowest = builder.scalar(node.inputs[0]->fact.type, std::numeric_limits<float>::lowest());
  node.inputs = {
      builder.add("Where", {builder.cast(node.inputs[1], boolean), node.inputs[0], lowest})};
  import_standard(node, "MaxPool");
}

}  // namespace

constexpr auto forerunners_table = std::to_array<Operator>({
    {.name = "com.microsoft.ExpandDims",
     .min_inputs = 2,
     .max_inputs = 2,
     .import = import_expand_dims},
    {.name = "com.microsoft.GatherND",
     .min_inputs = 2,
     .max_inputs = 2,
     .import = [](Import& node) { import_standard(node, "GatherND"); }},
    {.name = "com.microsoft.GridSample",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "align_corners mode padding_mode",
     .import = [](Import& node) { import_standard(node, "GridSample"); }},
    {.name = "com.microsoft.Trilu",
     .max_inputs = 2,
     .attributes = "upper",
     .import = [](Import& node) { import_standard(node, "Trilu"); }},
    {.name = "com.microsoft.Pad",
     .min_inputs = 2,
     .max_inputs = 3,
     .attributes = "mode",
     .import = import_pad},
    {.name = "com.microsoft.Range", .min_inputs = 2, .max_inputs = 3, .import = import_range},
    {.name = "com.microsoft.MaxpoolWithMask",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "auto_pad kernel_shape pads storage_order strides",
     .import = import_masked_pool},
    {.name = "com.microsoft.SparseToDenseMatMul",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "alpha transA transB",
     .import = [](Import& node) { import_standard(node, "com.microsoft.FusedMatMul"); }},
    // ONNX Runtime's quantiser writes it for FP8.
    {.name = "com.microsoft.QLinearMatMul",
     .min_inputs = 8,
     .max_inputs = 8,
     .import = [](Import& node) { import_standard(node, "QLinearMatMul"); }},
    {.name = "com.microsoft.Unique", .max_outputs = 3, .import = import_unique},
    {.name = "com.microsoft.MatMulInteger16",
     .min_inputs = 2,
     .max_inputs = 2,
     .import = import_matmul_integer16},
    {.name = "com.microsoft.ConvTransposeWithDynamicPads",
     .min_inputs = 2,
     .max_inputs = 4,
     .attributes = "auto_pad dilations group kernel_shape output_padding strides",
     .import = import_dynamic_conv_transpose},
});
extern constexpr OperatorTable forerunners_operators = forerunners_table;

}  // namespace tenon
