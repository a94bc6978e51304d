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

Dim channel_count(const Node& gemm) {
  return gemm.inputs[1]->fact.shape.value()[channel_axis_of_weights(gemm)];
}

}  // namespace

const Node* open_gemm(const Value* value) {
  const Node* gemm = value != nullptr && value->uses == 1 ? value->producer : nullptr;
  if (gemm == nullptr || !(is_convolution(*gemm) || is_matmul(*gemm)) || !value->fact.shape) {
    return nullptr;
  }
  // A GEMM with a vector on the right has no axis of columns.
  const bool has_columns = gemm->inputs[1]->fact.rank() >= 2;
  return has_columns && !epilogue_of(*gemm).has_activation() ? gemm : nullptr;
}

int64_t channel_axis_of_weights(const Node& gemm) {
  const int64_t rank = gemm.inputs[1]->fact.rank();
  if (is_convolution(gemm)) {
    return 0;
  }
  return gemm.attributes.flag(transpose_right_attribute) ? rank - 2 : rank - 1;
}

bool is_per_channel(const Value* operand, const Node& gemm) {
  const Dim channels = channel_count(gemm);
  const int64_t rank = gemm.output()->fact.rank();
  if (!operand->fact.shape || !channels.is_constant() || operand->fact.rank() > rank) {
    return false;
  }
  // Counted from the end, since a residual may have added axes in front.
  const int64_t channel_axis = is_convolution(gemm) ? 1 - gemm.inputs[1]->fact.rank() : -1;
  int64_t axis = -operand->fact.rank();
  for (const Dim& size : operand->fact.shape.value()) {
    if (size != 1 && (axis != channel_axis || size != channels)) {
      return false;
    }
    ++axis;
  }
  return true;
}

Value* as_channel_vector(Builder& builder, Value* operand, const Node& gemm) {
  Value* flat = builder.add("Reshape", {operand, builder.integers({-1})});
  return builder.add("Expand", {flat, builder.integers({channel_count(gemm).value()})});
}

std::vector<Value*> all_inputs(const Node& gemm) {
  std::vector<Value*> inputs = gemm.inputs;
  inputs.resize(std::max(inputs.size(), Epilogue::residual + 1));
  return inputs;
}

bool replace_with_gemm(Rewrite& rewrite, const Node& gemm, const std::vector<Value*>& inputs,
                       const Attributes& attributes) {
  rewrite.builder.set_origin(gemm.origin);
  return rewrite.replace(rewrite.builder.add(gemm.op->name, inputs, attributes));
}

}  // namespace tenon
