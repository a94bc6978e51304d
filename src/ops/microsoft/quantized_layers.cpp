// The QLinear family. Each dequantises its inputs, runs the float operator, and quantises the
// result.

#include "ops/conv/sliding_window.h"
#include "ops/framework/builder.h"
#include "ops/microsoft/channels_last.h"
#include "ops/quantized/quantized_import.h"

namespace tenon {
namespace {

/// The last opset in which the reductions have `axes` as an attribute.
constexpr int64_t float_opset = 17;

/// The quantised values at `first`, with the scale and the zero point that follow them.
Value* real_input(Import& node, size_t first) {
  require_bytes(node.required(first));
  return dequantize(node.builder, node.inputs[first], node.required(first + 1),
                    node.input(first + 2));
}

/// Quantises with the scale at `first` and the zero point after it, to the type of input `like`.
void set_result(Import& node, Value* real, size_t first, size_t like = 0) {
  node.results = {quantize(node.builder, real, node.required(first), node.input(first + 1),
                           node.inputs[like]->fact.type)};
}

void import_unary(Import& node, std::string_view name, int64_t opset = float_opset) {
  set_result(node, import_as(node, name, opset, {real_input(node, 0)})[0], 3);
}

void import_binary(Import& node, std::string_view name) {
  set_result(node, node.builder.add(name, {real_input(node, 0), real_input(node, 3)}), 6);
}

void import_softmax(Import& node) {
  const int64_t opset = node.attributes.required<int64_t>("opset");
  node.attributes = {{"axis", node.attributes.integer("axis", -1)}};
  import_unary(node, "Softmax", opset);
}

void import_where(Import& node) {
  Value* chosen =
      node.builder.add("Where", {node.inputs[0], real_input(node, 1), real_input(node, 4)});
  set_result(node, chosen, 7, 1);
}

void import_concat(Import& node) {
  std::vector<Value*> parts;
  for (size_t first = 2; first < node.inputs.size(); first += 3) {
    parts.push_back(real_input(node, first));
  }
  set_result(node, import_as(node, "Concat", float_opset, parts)[0], 0, 2);
}

void import_pool(Import& node, std::string_view name) {
  node.attributes.set(counts_overhang_attribute, int64_t{1});
  const auto pool = [&](Value* image) { return import_as(node, name, float_opset, {image})[0]; };
  set_result(node, in_channel_order(node, real_input(node, 0), pool), 3);
}

void import_conv(Import& node) {
  require_bytes(node.inputs[7]);
  node.results = {in_channel_order(node, node.inputs[0],
                                   [&](Value* image) { return convolve_quantized(node, image); })};
}

void import_linear(Import& node, std::string_view name) {
  node.attributes.set("precision", static_cast<int64_t>(ElementType::float32));
  node.results = import_as(node, name, 21, node.inputs);
}

/// Zero points may be left out, so the hooks check the other inputs themselves.
constexpr Operator layer(std::string_view name, size_t max_inputs, std::string_view attributes,
                         void (*import)(Import&)) {
  return {.name = name,
          .min_inputs = 2,
          .max_inputs = max_inputs,
          .attributes = attributes,
          .import = import};
}

}  // namespace

constexpr auto quantized_layers_table = std::to_array<Operator>({
    layer("com.microsoft.QuantizeLinear", 3, "axis",
          [](Import& node) { import_linear(node, "QuantizeLinear"); }),
    layer("com.microsoft.DequantizeLinear", 3, "axis",
          [](Import& node) { import_linear(node, "DequantizeLinear"); }),
    layer("com.microsoft.QLinearAdd", 8, "", [](Import& node) { import_binary(node, "Add"); }),
    layer("com.microsoft.QLinearMul", 8, "", [](Import& node) { import_binary(node, "Mul"); }),
    layer("com.microsoft.QLinearSigmoid", 5, "",
          [](Import& node) { import_unary(node, "Sigmoid"); }),
    layer("com.microsoft.QLinearLeakyRelu", 5, "alpha",
          [](Import& node) { import_unary(node, "LeakyRelu"); }),
    layer("com.microsoft.QLinearReduceMean", 5, "axes keepdims",
          [](Import& node) { import_unary(node, "ReduceMean"); }),
    layer("com.microsoft.QLinearSoftmax", 5, "axis opset", import_softmax),
    layer("com.microsoft.QLinearWhere", 9, "", import_where),
    layer("com.microsoft.QLinearAveragePool", 5,
          "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
          [](Import& node) { import_pool(node, "AveragePool"); }),
    layer("com.microsoft.QLinearGlobalAveragePool", 5, "channels_last",
          [](Import& node) { import_pool(node, "GlobalAveragePool"); }),
    {.name = "com.microsoft.QLinearConcat",
     .min_inputs = 4,
     .max_inputs = variadic,
     .attributes = "axis",
     .import = import_concat},
    {.name = "com.microsoft.QLinearConv",
     .min_inputs = 8,
     .max_inputs = 9,
     .attributes = "auto_pad channels_last dilations group kernel_shape pads strides",
     .import = import_conv},
});
extern constexpr OperatorTable quantized_layers_operators = quantized_layers_table;

}  // namespace tenon
