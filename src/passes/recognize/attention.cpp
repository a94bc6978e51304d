// Attention, recognised from its parts. Splitting and joining the heads is left in the graph: those
// nodes lower to views, and FusedAttention reads through strides.

#include <cmath>

#include "ops/linalg/matmul.h"
#include "passes/rules.h"

namespace tenon {
namespace {

bool is_plain_matmul(const Node* node) {
  return node != nullptr && is_operator(*node, "MatMul") && node->inputs.size() == 2 &&
         !node->attributes.flag(transpose_right_attribute);
}

/// The softmax inside Where(IsNaN(softmax), 0, softmax), which PyTorch writes for rows whose keys
/// are all masked; or null.
const Node* softmax_under_nan_guard(const Value* weights) {
  const Node* where = made_only_for_reader(weights, "Where");
  const Node* test = where == nullptr ? nullptr : made_only_for_reader(where->inputs[0], "IsNaN");
  if (test == nullptr) {
    return nullptr;
  }
  const Value* raw = where->inputs[2];
  const bool guards =
      test->inputs[0] == raw && raw->uses == 2 && scalar_beside(where->inputs[1], raw) == 0;
  return guards ? made_by(raw, "Softmax") : nullptr;
}

struct Scores {
  const Node* matmul = nullptr;
  double scale = 1;
  Value* mask = nullptr;
  /// What is added before the mask, such as a bias for relative positions.
  Value* bias = nullptr;
};

Scores match_unmasked(Value* value) {
  const WithScalar scaled = strip_factors(value);
  const Node* matmul = made_only_for_reader(scaled.value, "MatMul");
  return {is_plain_matmul(matmul) ? matmul : nullptr, scaled.scalar};
}

/// scale * (query x key) + bias + mask, where all but the matmul are optional.
Scores match_scores(Value* value, bool takes_bias) {
  const Node* sum = made_only_for_reader(value, "Add");
  if (sum == nullptr) {
    return match_unmasked(value);
  }
  for (size_t side = 0; side < 2; ++side) {
    Value* inner = sum->inputs[side];
    Scores scores = takes_bias ? match_scores(inner, false) : match_unmasked(inner);
    if (scores.matmul != nullptr) {
      scores.bias = std::exchange(scores.mask, sum->inputs[1 - side]);
      return scores;
    }
  }
  return {};
}

bool has_rank(const Value* value, int64_t least, int64_t most) {
  return value->fact.rank() >= least && value->fact.rank() <= most;
}

}  // namespace

/// softmax(scores) x value, over the last axis, with two to four axes, and with nothing else
/// reading the scores or the weights. float64 is left alone, since the fused scale is a float32.
bool recognize_attention(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  if (!is_plain_matmul(&node) || node.output()->fact.type == ElementType::float64) {
    return false;
  }
  const Node* guarded = softmax_under_nan_guard(node.inputs[0]);
  const Node* softmax =
      guarded != nullptr ? guarded : made_only_for_reader(node.inputs[0], "Softmax");
  if (softmax == nullptr) {
    return false;
  }
  const int64_t axis = softmax->attributes.integer("axis", -1);
  // The sum of a bias and a mask is as large as the scores. It pays where padding is then skipped.
  const bool takes_bias =
      rewrite.capabilities.skips_rows && node.output()->fact.type == ElementType::float32;
  const Scores scores = match_scores(softmax->inputs[0], takes_bias);
  if (scores.matmul == nullptr || (axis != -1 && axis != softmax->output()->fact.rank() - 1)) {
    return false;
  }
  const WithScalar query = strip_factors(scores.matmul->inputs[0]);
  const WithScalar key = strip_factors(scores.matmul->inputs[1]);
  Value* value = node.inputs[1];
  const auto scale = static_cast<float>(scores.scale * query.scalar * key.scalar);
  const auto may_be_added = [](const Value* term) {
    return term == nullptr || has_rank(term, 0, 4);
  };
  if (!has_rank(query.value, 2, 4) || !has_rank(key.value, 2, 4) || !has_rank(value, 2, 4) ||
      !may_be_added(scores.mask) || !may_be_added(scores.bias) || !std::isnormal(scale)) {
    return false;
  }
  rewrite.builder.set_origin(scores.matmul->origin);
  const Attributes attributes = {{"scale", scale},
                                 {"nan_weights_to_zero", int64_t{guarded != nullptr}}};
  return rewrite.replace(rewrite.builder.add(
      "FusedAttention",
      {query.value, key.value, value, add_if_present(rewrite.builder, scores.mask, scores.bias)},
      attributes));
}

}  // namespace tenon
