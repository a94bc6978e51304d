#include "passes/training/training.h"

#include <unordered_map>

#include "ops/attention/training_attention.h"
#include "ops/autodiff/gradient.h"
#include "ops/framework/view_types.h"
#include "ops/linalg/matmul.h"
#include "ops/training/loss.h"
#include "passes/fuse/gemm_nodes.h"
#include "passes/optimize.h"
#include "passes/rules.h"
#include "passes/simplify/fold_budget.h"

namespace tenon {
namespace {

/// A matrix that is transposed on its way into a MatMul. Its gradient then lies as it does itself.
bool absorb_transpose(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const Node* transpose =
      is_operator(node, "MatMul") ? made_by(node.inputs[1], "Transpose") : nullptr;
  if (transpose == nullptr || transpose->attributes.integers("perm") != Integers{1, 0}) {
    return false;
  }
  std::vector<Value*> inputs = node.inputs;
  inputs[1] = transpose->inputs[0];
  Attributes attributes = node.attributes;
  attributes.set(transpose_right_attribute,
                 int64_t{attributes.flag(transpose_right_attribute) ? 0 : 1});
  return rewrite.replace(rewrite.builder.add("MatMul", inputs, attributes));
}

/// matmul + bias, where the matmul's weights and the bias are both inputs of a run.
bool fuse_trained_bias(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  for (size_t side = 0; is_operator(node, "Add") && side < 2; ++side) {
    const Node* matmul = open_gemm(node.inputs[side]);
    Value* bias = node.inputs[1 - side];
    if (matmul != nullptr && is_operator(*matmul, "MatMul") && is_float(bias->fact.type) &&
        !matmul->inputs[1]->is_constant() && matmul->input(Epilogue::bias) == nullptr &&
        is_per_channel(bias, *matmul)) {
      std::vector<Value*> inputs = all_inputs(*matmul);
      inputs[Epilogue::bias] = as_channel_vector(rewrite.builder, bias, *matmul);
      return replace_with_gemm(rewrite, *matmul, inputs, matmul->attributes);
    }
  }
  return false;
}

/// `value` with zeros at the end of an axis.
Value* with_spares(Builder& builder, Value* value, int64_t axis, int64_t count) {
  if (count == 0) {
    return value;
  }
  return builder.add("Pad",
                     {value, builder.integers({0, count}), nullptr, builder.integers({axis})});
}

Value* first_columns(Builder& builder, Value* value, int64_t count) {
  return builder.add(
      "Slice", {value, builder.integers({0}), builder.integers({count}), builder.integers({-1})});
}

/// A wide matmul, such as that by a vocabulary, gets spare columns of zeros until its rows are
/// multiples of 16 bytes. The GPU's fast kernels need that, here and in the two gradients.
bool pad_columns(Rewrite& rewrite) {
  constexpr int64_t multiple = 8;
  constexpr int64_t least_columns = 256;
  const Node& node = rewrite.node;
  if (!rewrite.capabilities.multiplies_in_place || !is_operator(node, "MatMul") ||
      node.inputs[1]->fact.rank() != 2 || node.input(Epilogue::residual) != nullptr) {
    return false;
  }
  const int64_t axis = channel_axis_of_weights(node);
  const Dim columns = node.inputs[1]->fact.shape.value()[axis];
  if (!columns.is_constant() || columns.value() < least_columns ||
      columns.value() % multiple == 0) {
    return false;
  }
  Builder& builder = rewrite.builder;
  const auto padded = [&](Value* value, int64_t along) {
    const int64_t spares = multiple - columns.value() % multiple;
    return value == nullptr ? nullptr : with_spares(builder, value, along, spares);
  };
  Value* wide = builder.add(
      "MatMul",
      {node.inputs[0], padded(node.inputs[1], axis), padded(node.input(Epilogue::bias), 0)},
      node.attributes);
  return rewrite.replace(first_columns(builder, wide, columns.value()));
}

/// Looks through casts that lose nothing.
Value* before_widening(Value* value) {
  const Node* cast = made_by(value, "Cast");
  const bool widens = cast != nullptr && is_half(cast->inputs[0]->fact.type) &&
                      value->fact.type == ElementType::float32;
  return widens ? cast->inputs[0] : value;
}

/// What holds the same rows as `scores` in the fewest steps, perhaps with spare columns.
Value* source_of_rows(Value* scores) {
  const Dim classes = scores->fact.shape.value().back();
  const auto has_columns = [](const Value* value) { return value->fact.rank() > 0; };
  while (true) {
    scores = before_widening(scores);
    const Node* reshape = made_by(scores, "Reshape");
    if (reshape == nullptr || !has_columns(reshape->inputs[0]) ||
        reshape->inputs[0]->fact.shape.value().back() != classes) {
      break;
    }
    scores = reshape->inputs[0];
  }
  const Node* slice = made_by(scores, "Slice");
  const bool drops_spares = slice != nullptr && slice->inputs.size() == 4 &&
                            slice->input(3) != nullptr &&
                            slice->inputs[1]->fact.integers() == Integers{0} &&
                            slice->inputs[3]->fact.integers() == Integers{-1} &&
                            (slice->inputs[0]->fact.shape.value().back() - classes).is_constant();
  return drops_spares ? slice->inputs[0] : scores;
}

/// The likelihood loss of a LogSoftmax of rows. Neither that nor its gradient is then stored.
bool recognize_cross_entropy(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const Node* softmax = is_operator(node, "NegativeLogLikelihoodLoss")
                            ? made_by(before_widening(node.inputs[0]), "LogSoftmax")
                            : nullptr;
  if (softmax == nullptr || softmax->output()->fact.rank() != 2 ||
      node.inputs[1]->fact.rank() != 1 ||
      resolve_axis(softmax->attributes.integer("axis", -1), 2) != 1) {
    return false;
  }
  Builder& builder = rewrite.builder;
  Value* scores =
      builder.add("Flatten", {source_of_rows(softmax->inputs[0])}, {{"axis", int64_t{-1}}});
  if (rewrite.capabilities.widens_halves) {
    scores = builder.cast(scores, node.output()->fact.type);
  }
  const Dim spare = scores->fact.shape.value()[1] - softmax->output()->fact.shape.value()[1];
  Attributes attributes;
  attributes.set(spare_columns_attribute, spare.value());
  return rewrite.replace(
      expand_likelihood(builder, node.inputs, node.attributes, [&](Value* classes) {
        return builder
            .add_node(*find_operator(pick_log_softmax_operator), {scores, classes}, attributes, 2)
            .output();
      }));
}

bool restate_standard_attention(Rewrite& rewrite) {
  if (!is_operator(rewrite.node, "Attention")) {
    return false;
  }
  const std::vector<Value*> results = attention_for_training(rewrite.builder, rewrite.node);
  for (size_t index = 0; index < std::min(results.size(), rewrite.node.outputs.size()); ++index) {
    rewrite.replace(results[index], index);
  }
  return !results.empty();
}

/// Gives an attention a type and a head size that the back end has fast kernels for, the head size
/// by way of spare columns of zeros. If there is none, it becomes ordinary operators.
bool fit_attention_to_kernels(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  if (!is_operator(node, training_attention_operator)) {
    return false;
  }
  const Fact& result = node.output()->fact;
  const Dim head_size = result.shape ? result.shape->back() : Dim(0);
  const auto fused_head_size = rewrite.capabilities.fused_attention_head_size;
  const ElementType type =
      rewrite.capabilities.widens_halves ? working_type(result.type) : result.type;
  const int64_t wide = fused_head_size != nullptr && head_size.is_constant()
                           ? fused_head_size(type, head_size.value())
                           : 0;
  Builder& builder = rewrite.builder;
  if (wide == 0) {
    return rewrite.replace(expand_attention(builder, node.inputs, node.attributes));
  }
  if (wide == head_size.value() && type == result.type) {
    return false;
  }
  std::vector<Value*> inputs = node.inputs;
  for (const size_t input :
       {TrainingAttention::query, TrainingAttention::key, TrainingAttention::value}) {
    inputs[input] =
        with_spares(builder, builder.cast(inputs[input], type), -1, wide - head_size.value());
  }
  if (Value*& mask = inputs[TrainingAttention::mask]; mask != nullptr) {
    mask = builder.cast(mask, type);
  }
  Value* attended = builder.add_node(*node.op, inputs, node.attributes, 2).outputs[0];
  return rewrite.replace(builder.cast(
      wide == head_size.value() ? attended : first_columns(builder, attended, head_size.value()),
      result.type));
}

/// A Reshape, or a chain of them, that gives back the shape that it started with.
bool drop_idle_reshapes(Rewrite& rewrite) {
  const Fact& result = rewrite.node.output()->fact;
  const auto only_reshapes = [](const Node* node) {
    return node != nullptr && (is_operator(*node, "Reshape") || is_operator(*node, "Flatten"));
  };
  for (const Node* node = &rewrite.node; result.shape && only_reshapes(node);
       node = node->inputs[0]->producer) {
    if (node->inputs[0]->fact.shape == result.shape) {
      return rewrite.replace(node->inputs[0]);
    }
  }
  return false;
}

/// Cast(Reshape(x)) as Reshape(Cast(x)) if it narrows, so that it joins the program that makes x.
bool cast_before_reshaping(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const Node* reshape =
      is_operator(node, "Cast") ? made_only_for_reader(node.inputs[0], "Reshape") : nullptr;
  if (reshape == nullptr ||
      width_of(node.output()->fact.type) >= width_of(node.inputs[0]->fact.type)) {
    return false;
  }
  Value* cast = rewrite.builder.add("Cast", {reshape->inputs[0]}, node.attributes);
  return rewrite.replace(
      rewrite.builder.add("Reshape", {cast, reshape->inputs[1]}, reshape->attributes));
}

/// Those that only steer differentiation.
bool drop_markers(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  return (is_operator(node, stop_gradient_operator) || is_operator(node, surrogate_operator)) &&
         rewrite.replace(node.inputs[0]);
}

/// Puts each element-wise node of one input, such as a cast, straight after the node that makes
/// that input. A back end can then join the two.
void follow_producers(Graph& graph) {
  std::list<Node>& nodes = graph.nodes();
  std::unordered_map<const Node*, Graph::Position> positions;
  for (auto next = nodes.begin(); next != nodes.end();) {
    const auto node = next++;
    positions[&*node] = node;
    if (node->op->formula != nullptr && node->inputs.size() == 1 &&
        node->inputs[0]->producer != nullptr) {
      nodes.splice(std::next(positions.at(node->inputs[0]->producer)), nodes, node);
    }
  }
}

}  // namespace

void prepare_for_differentiation(Graph& graph, const Capabilities& capabilities) {
  const FoldBudget budget(graph);
  apply_rules(graph, {recognize_softmax, restate_standard_attention});
  apply_rules(graph,
              {inline_known_branch, refresh_facts, fold_constants, fold_known_choice,
               collapse_size_arithmetic, fold_certain_comparison, drop_idle_reshapes},
              capabilities);
  eliminate_common_subexpressions(graph);
  apply_rules(graph, {recognize_gelu, recognize_swish, recognize_norm, absorb_transpose,
                      fuse_trained_bias});
  apply_rules(graph, {pad_columns, recognize_cross_entropy, fit_attention_to_kernels},
              capabilities);
  apply_rules(graph, {fold_constants, collapse_size_arithmetic, cast_before_reshaping});
  apply_rules(graph, {fuse_elementwise});
}

void optimize_differentiated(Graph& graph, const Capabilities& capabilities) {
  graph.erase_dead_nodes();
  apply_rules(graph, {drop_markers, drop_idle_reshapes});
  optimize(graph, capabilities);
  apply_rules(graph, {inline_batch_norm});
  follow_producers(graph);
}

}  // namespace tenon
