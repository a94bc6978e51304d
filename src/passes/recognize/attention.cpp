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

/// softcap * tanh(scale * (query x key) / softcap), and what is done to that before the softmax.
struct Scores {
  const Node* matmul = nullptr;
  double scale = 1;
  double softcap = 0;
  /// From the first on, each with the input at which it reads the scores. They add to the scores,
  /// scale them, reshape them or hide some, so what they make of zeros is the mask.
  std::vector<std::pair<const Node*, size_t>> steps{};
};

Scores match_unmasked(Value* value, bool may_cap) {
  WithScalar scaled = strip_factors(value);
  double softcap = 0;
  const Node* cap = may_cap ? made_only_for_reader(scaled.value, "Tanh") : nullptr;
  if (cap != nullptr && scaled.scalar > 0) {
    softcap = scaled.scalar;
    scaled = strip_factors(cap->inputs[0]);
    scaled.scalar *= softcap;
  }
  const Node* matmul = made_only_for_reader(scaled.value, "MatMul");
  return {is_plain_matmul(matmul) ? matmul : nullptr, scaled.scalar, softcap};
}

/// A number that swallows any score that is added to it, as one that takes its place does.
bool swallows_scores(const Value* fill, const Value* scores) {
  constexpr double lowest_float16 = -65504;
  constexpr double far_below = -1e30;
  const std::optional<double> number = scalar_beside(fill, scores);
  return number &&
         *number <= (scores->fact.type == ElementType::float16 ? lowest_float16 : far_below);
}

/// The factor by which a step scales its input at `side`; nothing if it is no step of Scores.
std::optional<double> factor_of_step(const Node& node, size_t side, bool is_last) {
  if (is_operator(node, "Add") || (is_operator(node, "Reshape") && side == 0)) {
    return 1;
  }
  if (is_operator(node, "Where")) {
    const bool hides =
        is_last && side > 0 && swallows_scores(node.inputs[3 - side], node.inputs[side]);
    return hides ? std::optional(1.0) : std::nullopt;
  }
  const bool divides = is_operator(node, "Div") && side == 0;
  const std::optional<double> number = divides || is_operator(node, "Mul")
                                           ? scalar_beside(node.inputs[1 - side], node.inputs[side])
                                           : std::nullopt;
  return number && divides ? 1 / *number : number;
}

/// What a device may take into its attention.
struct Allowance {
  int steps;
  /// Any steps, and not only sums.
  bool is_general;
};

/// `is_last` says that only reshapes follow.
Scores match_scores(Value* value, Allowance allowance, bool is_last = true) {
  Scores scores = match_unmasked(value, allowance.is_general);
  const Node* node = value->uses == 1 ? value->producer : nullptr;
  if (scores.matmul != nullptr || node == nullptr || allowance.steps == 0 ||
      !(allowance.is_general || is_operator(*node, "Add"))) {
    return scores;
  }
  for (size_t side = 0; side < node->inputs.size(); ++side) {
    const std::optional<double> factor = factor_of_step(*node, side, is_last);
    if (!factor) {
      continue;
    }
    scores = match_scores(node->inputs[side], {allowance.steps - 1, allowance.is_general},
                          is_last && is_operator(*node, "Reshape"));
    if (scores.matmul != nullptr && (scores.softcap == 0 || *factor > 0)) {
      scores.scale *= *factor;
      scores.softcap *= *factor;
      scores.steps.emplace_back(node, side);
      return scores;
    }
  }
  return {};
}

bool has_rank(const Value* value, int64_t least, int64_t most) {
  return value->fact.rank() >= least && value->fact.rank() <= most;
}

bool is_reshape(const std::pair<const Node*, size_t>& step) {
  return is_operator(*step.first, "Reshape");
}

/// Reshapes must keep the scores' rows, and give the weights the scores' own shape in the end.
bool reshapes_fit(const Scores& scores, const Value* weights, const Value* value) {
  const auto batch_of = [](const Value* matrices) {
    const Dims& shape = matrices->fact.shape.value();
    return Dims(shape.begin(), shape.end() - 2);
  };
  const Fact& own = scores.matmul->output()->fact;
  if (!own.shape || weights->fact.rank() != own.rank()) {
    return false;
  }
  const auto keeps_rows = [&](const auto& step) {
    const Fact& result = step.first->output()->fact;
    return !is_reshape(step) || (result.rank() > 0 && result.shape->back() == own.shape->back());
  };
  const Dims batch = batch_of(scores.matmul->inputs[0]);
  return std::ranges::all_of(scores.steps, keeps_rows) && !batch.empty() &&
         batch == batch_of(scores.matmul->inputs[1]) && batch == batch_of(value) &&
         std::equal(own.shape->begin() + 1, own.shape->end(), weights->fact.shape->begin() + 1);
}

/// Null if nothing is added to the scores.
Value* build_mask(Builder& builder, const Scores& scores, Value* query, Value* key) {
  Value* mask = nullptr;
  const auto zero = [&] { return builder.scalar(query->fact.type, 0); };
  if (std::ranges::any_of(scores.steps, is_reshape)) {
    Value* rows = builder.add("Shape", {query}, {{"end", int64_t{-1}}});
    Value* columns = builder.add("Shape", {key}, {{"start", int64_t{-1}}});
    mask = builder.add("Expand",
                       {zero(), builder.add("Concat", {rows, columns}, {{"axis", int64_t{0}}})});
  }
  for (const auto& [node, side] : scores.steps) {
    if (mask == nullptr && is_operator(*node, "Add")) {
      mask = node->inputs[1 - side];
    } else if (mask != nullptr || is_operator(*node, "Where")) {
      std::vector<Value*> inputs = node->inputs;
      inputs[side] = mask != nullptr ? mask : zero();
      mask = builder.add(node->op->name, inputs, node->attributes);
    }
  }
  return mask;
}

}  // namespace

/// softmax(scores) x value, over the last axis, with nothing else reading the scores or the
/// weights. float64 is left alone, since the fused scale is a float32.
bool recognize_attention(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const ElementType type = node.output()->fact.type;
  if (!is_plain_matmul(&node) || type == ElementType::float64) {
    return false;
  }
  // A mask of several terms is as large as the scores. On the CPU that pays only where padding is
  // then skipped.
  const bool is_general = rewrite.capabilities.fuses_regions;
  const bool takes_bias = rewrite.capabilities.skips_rows && type == ElementType::float32;
  const Allowance allowance{is_general ? 8 : takes_bias ? 2 : 1, is_general};
  const Node* reshape = is_general ? made_only_for_reader(node.inputs[0], "Reshape") : nullptr;
  const Value* weights = reshape != nullptr ? reshape->inputs[0] : node.inputs[0];
  const Node* guarded = softmax_under_nan_guard(weights);
  const Node* softmax = guarded != nullptr ? guarded : made_only_for_reader(weights, "Softmax");
  if (softmax == nullptr) {
    return false;
  }
  const int64_t axis = softmax->attributes.integer("axis", -1);
  Scores scores = match_scores(softmax->inputs[0], allowance);
  if (scores.matmul == nullptr || (axis != -1 && axis != softmax->output()->fact.rank() - 1)) {
    return false;
  }
  if (reshape != nullptr) {
    scores.steps.emplace_back(reshape, 0);
  }
  const WithScalar query = strip_factors(scores.matmul->inputs[0]);
  const WithScalar key = strip_factors(scores.matmul->inputs[1]);
  Value* value = node.inputs[1];
  const auto scale = static_cast<float>(scores.scale * query.scalar * key.scalar);
  const auto softcap = static_cast<float>(scores.softcap);
  const int64_t most_axes = is_general ? 8 : 4;
  const auto has_few_axes = [&](const Value* each) { return has_rank(each, 2, most_axes); };
  if (!std::ranges::all_of(std::array{query.value, key.value, value, node.inputs[0]},
                           has_few_axes) ||
      !std::isnormal(scale) || (scores.softcap != 0 && !std::isnormal(softcap)) ||
      (std::ranges::any_of(scores.steps, is_reshape) &&
       !reshapes_fit(scores, node.inputs[0], value))) {
    return false;
  }
  Builder& builder = rewrite.builder;
  builder.set_origin(scores.matmul->origin);
  const Attributes attributes = {
      {"scale", scale}, {"softcap", softcap}, {"nan_weights_to_zero", int64_t{guarded != nullptr}}};
  Value* mask = build_mask(builder, scores, query.value, key.value);
  return rewrite.replace(
      builder.add("FusedAttention", {query.value, key.value, value, mask}, attributes));
}

}  // namespace tenon
