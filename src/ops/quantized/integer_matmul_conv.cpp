// Matmuls and convolutions of quantised values. Those less their zero points are
// multiplied and summed in int32, so no partial sum saturates.

#include "ops/conv/conv.h"
#include "ops/quantized/quantized_import.h"

namespace tenon {
namespace {

void import_matmul_integer(Import& node) {
  require_bytes(node.inputs[0]);
  require_bytes(node.inputs[1]);
  node.results = {multiply_quants(node.builder, {node.inputs[0], nullptr, node.input(2)},
                                  {node.inputs[1], nullptr, node.input(3)})};
}

void import_quantized_matmul(Import& node) {
  for (const size_t index : {0, 3, 7}) {
    if (const ElementType type = node.inputs[index]->fact.type; !is_narrow(type)) {
      require_bytes(node.inputs[index]);
    }
  }
  Builder& builder = node.builder;
  const Quantized left{node.inputs[0], node.inputs[1], node.inputs[2]};
  const Quantized right{node.inputs[3], node.inputs[4], node.inputs[5]};
  Value* sums = multiply_quants(builder, left, right);
  node.results = {requantize(builder, sums, product_scale(builder, left, right), node.inputs[6],
                             node.inputs[7])};
}

void import_conv_integer(Import& node) {
  node.results = {convolve_quants(node.builder, {node.inputs[0], nullptr, node.input(2)},
                                  {node.inputs[1], nullptr, node.input(3)}, node.attributes)};
}

void import_quantized_conv(Import& node) {
  require_bytes(node.inputs[7]);
  node.results = {convolve_quantized(node, node.inputs[0])};
}

void column_shape(Inference& inference) {
  const Dims& shape = inference.shape(0);
  inference.set_shape(shape.size() == 1 ? Dims{shape[0], 1} : shape);
}

void lower_column(Lowering& lowering) {
  lowering.results = {lowering.recorder.reshape(lowering.input(0), lowering.output_shape())};
}

const Operator& conv() {
  return *find_operator("Conv");
}

constexpr std::string_view window_attributes = "auto_pad dilations group kernel_shape pads strides";

}  // namespace

constexpr auto integer_matmul_conv_table = std::to_array<Operator>({
    {.name = "MatMulInteger", .min_inputs = 2, .max_inputs = 4, .import = import_matmul_integer},
    {.name = "QLinearMatMul", .min_inputs = 8, .max_inputs = 8, .import = import_quantized_matmul},
    {.name = "ConvInteger",
     .min_inputs = 2,
     .max_inputs = 4,
     .attributes = window_attributes,
     .import = import_conv_integer},
    {.name = "QLinearConv",
     .min_inputs = 8,
     .max_inputs = 9,
     .attributes = window_attributes,
     .import = import_quantized_conv},
    // Conv of int32, with no bias.
    {.name = "IntegerConv",
     .internal = true,
     .shape = conv_shape,
     .lower = [](Lowering& lowering) { conv().lower(lowering); },
     .weight_use = conv_weight_use},
    // A vector becomes a matrix of one column. Any other rank stays.
    {.name = "VectorAsColumn", .internal = true, .shape = column_shape, .lower = lower_column},
});
extern constexpr OperatorTable integer_matmul_conv_operators = integer_matmul_conv_table;

}  // namespace tenon
