// Softmax and LogSoftmax, recognised from their parts.

#include "passes/rules.h"

namespace tenon {
namespace {

/// The axis, if `reduction` keeps its axes and reduces exactly one.
std::optional<int64_t> single_axis(const Node* reduction) {
  if (reduction == nullptr || reduction->input(1) == nullptr ||
      !reduction->attributes.flag("keepdims", true)) {
    return std::nullopt;
  }
  const Integers axes = reduction->inputs[1]->fact.integers().value_or(Integers());
  return axes.size() == 1 ? std::optional(axes[0]) : std::nullopt;
}

}  // namespace

/// exp(d) / total or d - log(total), where d = x - max(x) and total = sum(exp(d)), both along one
/// axis that they keep.
bool recognize_softmax(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const Node* logarithm = is_operator(node, "Sub") ? made_by(node.inputs[1], "Log") : nullptr;
  if (logarithm == nullptr && !is_operator(node, "Div")) {
    return false;
  }
  const Node* sum =
      made_by(logarithm != nullptr ? logarithm->inputs[0] : node.inputs[1], "ReduceSum");
  const std::optional<int64_t> axis = single_axis(sum);
  const Node* exponential = axis ? made_by(sum->inputs[0], "Exp") : nullptr;
  const Node* difference =
      exponential != nullptr ? made_by(exponential->inputs[0], "Sub") : nullptr;
  if (!axis || difference == nullptr) {
    return false;
  }
  Value* x = difference->inputs[0];
  const Node* maximum = made_by(difference->inputs[1], "ReduceMax");
  const Node* numerator = logarithm != nullptr ? difference : exponential;
  if (node.inputs[0] != numerator->output() || single_axis(maximum) != axis ||
      maximum->inputs[0] != x) {
    return false;
  }
  return rewrite.replace(
      rewrite.builder.add(logarithm != nullptr ? "LogSoftmax" : "Softmax", {x}, {{"axis", *axis}}));
}

}  // namespace tenon
