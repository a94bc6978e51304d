#include "passes/fuse/gemm_nodes.h"

#include "ops/linalg/epilogue.h"
#include "ops/linalg/matmul.h"

namespace tenon {
namespace {

bool is_convolution(const Node& node) {
  return is_operator(node, "Conv") || is_operator(node, "QuantizedConv");
}

bool is_matmul(const Node& node) {
  return is_operator(node, "MatMul") || is_operator(node, "QuantizedMatMul") ||
         is_operator(node, "BlockMatMul");
}

Dim channel_count(const Node& product) {
  return product.inputs[1]->fact.shape.value()[channel_axis_of_weights(product)];
}

}  // namespace

const Node* open_product(const Value* value) {
  const Node* product = value != nullptr && value->uses == 1 ? value->producer : nullptr;
  if (product == nullptr || !(is_convolution(*product) || is_matmul(*product)) ||
      !value->fact.shape) {
    return nullptr;
  }
  // A product with a vector on the right has no axis of columns.
  const bool has_columns = product->inputs[1]->fact.rank() >= 2;
  return has_columns && !epilogue_of(*product).has_activation() ? product : nullptr;
}

int64_t channel_axis_of_weights(const Node& product) {
  const int64_t rank = product.inputs[1]->fact.rank();
  if (is_convolution(product)) {
    return 0;
  }
  return product.attributes.flag(transpose_right_attribute) ? rank - 2 : rank - 1;
}

bool is_per_channel(const Value* operand, const Node& product) {
  const Dim channels = channel_count(product);
  const int64_t rank = product.output()->fact.rank();
  if (!operand->fact.shape || !channels.is_constant() || operand->fact.rank() > rank) {
    return false;
  }
  // Counted from the end, since a residual may have added axes in front.
  const int64_t channel_axis = is_convolution(product) ? 1 - product.inputs[1]->fact.rank() : -1;
  int64_t axis = -operand->fact.rank();
  for (const Dim& size : operand->fact.shape.value()) {
    if (size != 1 && (axis != channel_axis || size != channels)) {
      return false;
    }
    ++axis;
  }
  return true;
}

Value* as_channel_vector(Builder& builder, Value* operand, const Node& product) {
  Value* flat = builder.add("Reshape", {operand, builder.integers({-1})});
  return builder.add("Expand", {flat, builder.integers({channel_count(product).value()})});
}

std::vector<Value*> all_inputs(const Node& product) {
  std::vector<Value*> inputs = product.inputs;
  inputs.resize(std::max(inputs.size(), Epilogue::residual + 1));
  return inputs;
}

bool replace_with_product(Rewrite& rewrite, const Node& product, const std::vector<Value*>& inputs,
                          const Attributes& attributes) {
  rewrite.builder.set_origin(product.origin);
  return rewrite.replace(rewrite.builder.add(product.op->name, inputs, attributes));
}

}  // namespace tenon
