// Matmuls that share their left operand, such as those for queries, keys and values, become one
// wider matmul. Its parts are then views.

#include <map>

#include "ops/linalg/epilogue.h"
#include "ops/microsoft/block_matrix.h"
#include "ops/quantized/quantized_gemm.h"
#include "passes/fuse/gemm_nodes.h"
#include "passes/rules.h"

namespace tenon {
namespace {

/// Each part then starts on a multiple of 16 bytes, as the fast kernels want.
constexpr int64_t column_multiple = 8;

int64_t column_count(const Node& gemm) {
  return gemm.inputs[1]->fact.fixed_shape().value()[channel_axis_of_weights(gemm)];
}

/// What must agree for two matmuls to merge; nothing if this one cannot. All but its left operand
/// are constants, and the weights are its own, so that merging stores nothing twice.
std::optional<Integers> signature_of(const Node& node) {
  const auto* blocks = node.attributes.attached<BlockMatMul>(block_format_attribute);
  // In float32, quantisers round each result, which a merged matmul could not take on.
  const bool is_quantized =
      is_operator(node, "QuantizedMatMul") &&
      (is_half(node.output()->fact.type) || is_float(node.inputs[0]->fact.type)) &&
      !quantized_form_of(node)->output;
  if (!is_operator(node, "MatMul") && !is_operator(node, "BlockMatMul") && !is_quantized) {
    return std::nullopt;
  }
  const auto is_constant = [](const Value* input) {
    return input == nullptr || input->is_constant();
  };
  const Value* weights = node.inputs[1];
  if (!std::ranges::all_of(std::span(node.inputs).subspan(1), is_constant) || weights->uses != 1 ||
      weights->fact.rank() != 2 || !is_float(node.output()->fact.type) ||
      node.input(Epilogue::residual) != nullptr || epilogue_of(node).has_activation() ||
      column_count(node) == 0 || column_count(node) % column_multiple != 0) {
    return std::nullopt;
  }
  const int64_t axis = channel_axis_of_weights(node);
  Integers signature = {static_cast<int64_t>(node.inputs[0]->id), axis,
                        weights->fact.fixed_shape().value()[1 - axis]};
  if (is_quantized) {
    const Value* zero = node.input(QuantizedGemm::input_zero_point);
    signature.insert(signature.end(), {static_cast<int64_t>(node.output()->fact.type),
                                       zero == nullptr ? -1 : static_cast<int64_t>(zero->id),
                                       int64_t{node.input(QuantizedGemm::scales) != nullptr}});
  }
  if (blocks != nullptr) {
    signature.insert(signature.end(), {blocks->k_size, blocks->bits, blocks->block_size,
                                       int64_t{blocks->may_quantize},
                                       int64_t{node.input(BlockMatMul::zeros) != nullptr}});
  }
  return signature;
}

/// One input of all the matmuls, joined along their columns. A bias that some lack is zeros there.
Value* join_input(Builder& builder, const std::vector<Graph::Position>& group, size_t index) {
  const auto present = std::ranges::find_if(
      group, [&](Graph::Position node) { return node->input(index) != nullptr; });
  if (present == group.end()) {
    return nullptr;
  }
  const bool is_quantized = quantized_form_of(*group[0]) != nullptr;
  if (is_quantized && index == QuantizedGemm::input_zero_point) {
    return group[0]->input(index);
  }
  std::vector<Value*> parts;
  for (const Graph::Position& node : group) {
    Value* part = node->input(index);
    if (part == nullptr || (is_quantized && index == QuantizedGemm::scales)) {
      part = part == nullptr ? builder.scalar((*present)->input(index)->fact.type, 0) : part;
      part = builder.add("Expand", {part, builder.integers({column_count(*node)})});
    }
    parts.push_back(part);
  }
  return builder.add("Concat", parts,
                     {{"axis", index == 1 ? channel_axis_of_weights(*group[0]) : 0}});
}

void merge(Graph& graph, const std::vector<Graph::Position>& group) {
  Node& first = *group[0];
  Graph::follow_replacements(first.inputs);
  Builder builder(graph, group[0], first.origin);
  std::vector<Value*> inputs = all_inputs(first);
  for (size_t index = 1; index < inputs.size(); ++index) {
    inputs[index] = join_input(builder, group, index);
  }
  Integers columns;
  for (const Graph::Position& node : group) {
    columns.push_back(column_count(*node));
  }
  Value* whole = builder.add(first.op->name, inputs, first.attributes);
  const Node& split = builder.add_node(*find_operator("Split"), {whole, builder.integers(columns)},
                                       {{"axis", int64_t{-1}}}, group.size());
  for (size_t index = 0; index < group.size(); ++index) {
    graph.replace(group[index]->output(), split.outputs[index]);
  }
}

}  // namespace

void merge_matmuls(Graph& graph) {
  std::map<Integers, std::vector<Graph::Position>> groups;
  for (auto node = graph.nodes().begin(); node != graph.nodes().end(); ++node) {
    if (const std::optional<Integers> signature = signature_of(*node)) {
      groups[*signature].push_back(node);
    }
  }
  for (const auto& [signature, group] : groups) {
    if (group.size() > 1) {
      merge(graph, group);
    }
  }
  apply_rules(graph, {fold_constants});
}

}  // namespace tenon
