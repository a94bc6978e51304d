// com.microsoft's FusedMatMul, FusedGemm and FusedConv. They expand into their parts, and rewrites
// fuse those again.

#include "base/text/text.h"
#include "ops/framework/builder.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

/// MatrixOperand moves the first axis to just before the last if `batch` is set, and then swaps the
/// last two if `matrices` is. Unlike Transpose, it need not know the rank at load.
AxisOrder operand_order(const Attributes& attributes, int64_t rank) {
  AxisOrder order = row_major_order(rank);
  if (attributes.flag("batch")) {
    if (rank < 3) {
      reject("transBatchA and transBatchB need an input of 3 axes or more, and one has {}", rank);
    }
    std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  }
  if (attributes.flag("matrices") && rank > 1) {
    std::swap(order[rank - 1], order[rank - 2]);
  }
  return order;
}

void operand_shape(Inference& inference) {
  Dims shape;
  for (const int64_t axis : operand_order(inference.attributes, inference.rank(0))) {
    shape.push_back(inference.shape(0)[axis]);
  }
  inference.set_shape(std::move(shape));
}

void lower_operand(Lowering& lowering) {
  const View input = lowering.input(0);
  lowering.results = {permute(input, operand_order(lowering.attributes(), input.rank()))};
}

Value* scaled(Builder& builder, Value* value, float factor) {
  return factor == 1 ? value
                     : builder.add("Mul", {value, builder.scalar(value->fact.type, factor)});
}

void import_fused_matmul(Import& node) {
  Builder& builder = node.builder;
  const auto operand = [&](size_t index, const std::string& side) {
    const int64_t batch = node.attributes.integer("transBatch" + side, 0);
    const int64_t matrices = node.attributes.integer("trans" + side, 0);
    if (batch == 0 && matrices == 0) {
      return node.inputs[index];
    }
    return builder.add("MatrixOperand", {node.inputs[index]},
                       {{"batch", batch}, {"matrices", matrices}});
  };
  Value* matmul = builder.add("MatMul", {operand(0, "A"), operand(1, "B")});
  node.results = {scaled(builder, matmul, node.attributes.real("alpha", 1))};
}

/// `parameters` are the activation's own attributes, which for Clip are min and max.
Value* activate(const Import& node, Value* x, const Attributes& parameters) {
  const std::string name = node.attributes.text("activation", "");
  if (name.empty()) {
    return x;
  }
  constexpr std::string_view standard =
      "Relu LeakyRelu ThresholdedRelu Clip Sigmoid HardSigmoid HardSwish Tanh Elu Selu Softplus "
      "Softsign ScaledTanh ParametricSoftplus";
  if (std::ranges::count(split(standard, ' '), name) == 0) {
    reject("it has no activation {}", in_quotes(name));
  }
  return delegate(node, name, {x}, parameters)[0];
}

void import_fused_gemm(Import& node) {
  Attributes parameters;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (node.attributes.has("activation_" + name)) {
      parameters.set(name, node.attributes.required<float>("activation_" + name));
    }
  }
  Value* matmul = delegate(node, "Gemm", node.inputs, node.attributes)[0];
  node.results = {activate(node, matmul, parameters)};
}

Attributes conv_activation_parameters(const Attributes& attributes) {
  if (!attributes.has("activation_params")) {
    return {};
  }
  const auto& values = attributes.required<std::vector<float>>("activation_params");
  const bool clips = attributes.text("activation", "") == "Clip";
  const auto names = clips ? std::array{"min", "max"} : std::array{"alpha", "beta"};
  if (values.size() > names.size()) {
    reject("activation_params has {} numbers, and may have {}", values.size(), names.size());
  }
  Attributes parameters;
  for (size_t index = 0; index < values.size(); ++index) {
    parameters.set(names[index], values[index]);
  }
  return parameters;
}

void import_fused_conv(Import& node) {
  Attributes attributes = node.attributes;
  attributes.erase("activation");
  attributes.erase("activation_params");
  Value* image =
      delegate(node, "Conv", {node.inputs[0], node.inputs[1], node.input(2)}, attributes)[0];
  Value* sum = add_if_present(node.builder, image, node.input(3));
  node.results = {activate(node, sum, conv_activation_parameters(node.attributes))};
}

}  // namespace

constexpr auto fused_matmul_conv_table = std::to_array<Operator>({
    {.name = "com.microsoft.FusedMatMul",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "alpha transA transB transBatchA transBatchB",
     .import = import_fused_matmul},
    {.name = "com.microsoft.TransposeMatMul",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "alpha transA transB",
     .import = import_fused_matmul},
    {.name = "MatrixOperand",
     .accepts = Accepts::floats,
     .internal = true,
     .traits = {.role = Role::movement},
     .shape = operand_shape,
     .lower = lower_operand},
    {.name = "com.microsoft.FusedGemm",
     .min_inputs = 2,
     .max_inputs = 3,
     .attributes = "alpha beta transA transB activation activation_alpha activation_beta "
                   "activation_gamma",
     .import = import_fused_gemm},
    {.name = "com.microsoft.FusedConv",
     .min_inputs = 2,
     .max_inputs = 4,
     .attributes =
         "auto_pad dilations group kernel_shape pads strides activation activation_params",
     .import = import_fused_conv},
});
extern constexpr OperatorTable fused_matmul_conv_operators = fused_matmul_conv_table;

}  // namespace tenon
