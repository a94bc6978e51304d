// Doing at load what does not depend on a run's data.

#include "ops/framework/lowering.h"
#include "ops/shape/shape.h"
#include "passes/rules.h"
#include "passes/simplify/fold_budget.h"

namespace tenon {
namespace {

/// Folding may make a constant this large, or this many times its inputs. Beyond that, as for a
/// large Expand, it is cheaper to compute than to keep.
constexpr int64_t free_bytes = 1 << 20;
constexpr int64_t max_growth = 4;

bool is_worth_folding(const Node& node) {
  int64_t allowance = free_bytes;
  for (const Value* input : node.inputs) {
    if (input != nullptr && !input->is_constant()) {
      return false;
    }
    allowance += input == nullptr ? 0 : max_growth * input->fact.byte_size();
  }
  return std::ranges::all_of(node.outputs, [&](const Value* output) {
    return output->fact.fixed_shape() && output->fact.byte_size() <= allowance;
  });
}

}  // namespace

/// Replaces nothing. It infers again, since an input may have become a constant.
bool refresh_facts(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  std::vector<Fact> facts = infer(node, facts_at_load(node), node.outputs.size());
  for (size_t index = 0; index < facts.size(); ++index) {
    node.outputs[index]->fact = std::move(facts[index]);
  }
  return false;
}

/// A node whose inputs are all constants, or whose result inference has found.
bool fold_constants(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  if (const std::optional<Tensor>& known = node.output()->fact.constant) {
    return rewrite.replace(rewrite.builder.constant(*known));
  }
  if (node.op->compute != nullptr || !is_worth_folding(node)) {
    return false;
  }
  const InputFacts inputs = facts_at_load(node);
  const Inference facts{node.attributes, inputs, infer(node, inputs, node.outputs.size())};
  if (!FoldBudget::take(node, facts)) {
    return false;
  }
  const std::vector<Tensor> results = evaluate(node, facts);
  for (size_t index = 0; index < results.size(); ++index) {
    rewrite.replace(rewrite.builder.constant(results[index]), index);
  }
  return true;
}

/// A Where whose constant condition always picks one input, which has the result's shape.
bool fold_known_choice(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  if (!is_operator(node, "Where") || !node.inputs[0]->is_constant()) {
    return false;
  }
  const Integers picks = elements_of<int64_t>(node.inputs[0]->fact.constant.value());
  if (picks.empty() || std::ranges::count(picks, picks[0]) != std::ssize(picks)) {
    return false;
  }
  Value* picked = node.inputs[picks[0] != 0 ? 1 : 2];
  return picked->fact.shape && picked->fact.shape == node.output()->fact.shape &&
         rewrite.replace(picked);
}

/// An int64 tensor whose elements follow from the sizes of the graph's inputs becomes one Sizes
/// node. That cuts the Shape nodes loose from the tensors that they measured, so those can be
/// fused.
bool collapse_size_arithmetic(Rewrite& rewrite) {
  const Fact& fact = rewrite.node.output()->fact;
  if (!fact.elements || fact.type != ElementType::int64 || is_operator(rewrite.node, "Sizes")) {
    return false;
  }
  Value* sizes = add_sizes(rewrite.builder, fact.fixed_shape().value(), *fact.elements);
  return sizes != nullptr && rewrite.replace(sizes);
}

}  // namespace tenon
