// The copies that models make to suit the two matmuls of attention, and that its kernels do not
// need.

#include "passes/rules.h"

namespace tenon {
namespace {

/// What has its last two axes swapped to give `value`, or null.
Value* untransposed(const Value* value, const Integers& order) {
  const Node* transpose = made_by(value, "Transpose");
  return transpose != nullptr && transpose->attributes.integers("perm") == order
             ? transpose->inputs[0]
             : nullptr;
}

struct Repeated {
  Value* heads = nullptr;
  int64_t times = 0;
};

/// [batch, heads, rows, size], if `value` repeats each head of that.
Repeated repeated_heads(const Value* value) {
  const Node* merge = made_by(value, "Reshape");
  const Node* expand = merge == nullptr ? nullptr : made_by(merge->inputs[0], "Expand");
  const Node* unsqueeze = expand == nullptr ? nullptr : made_by(expand->inputs[0], "Unsqueeze");
  if (unsqueeze == nullptr || unsqueeze->inputs[0]->fact.rank() != 4 ||
      unsqueeze->output()->fact.rank() != 5 || expand->output()->fact.rank() != 5) {
    return {};
  }
  const Dims& own = unsqueeze->inputs[0]->fact.shape.value();
  const Dim& times = expand->output()->fact.shape.value()[2];
  const bool repeats =
      times.is_constant() && times != 0 && own[1].is_constant() &&
      unsqueeze->output()->fact.shape == Dims{own[0], own[1], 1, own[2], own[3]} &&
      expand->output()->fact.shape == Dims{own[0], own[1], times, own[2], own[3]} &&
      value->fact.shape == Dims{own[0], own[1] * times, own[2], own[3]};
  return repeats ? Repeated{unsqueeze->inputs[0], times.value()} : Repeated();
}

/// [batch, heads, rows, size], if `value` merges the first two axes of that.
Value* unmerged(const Value* value) {
  const Node* merge = made_by(value, "Reshape");
  if (merge == nullptr || merge->inputs[0]->fact.rank() != 4) {
    return nullptr;
  }
  const Dims& own = merge->inputs[0]->fact.shape.value();
  return value->fact.shape == Dims{own[0] * own[1], own[2], own[3]} ? merge->inputs[0] : nullptr;
}

}  // namespace

/// Grouped-query attention, spelled as keys and values that are repeated for each of their heads.
bool share_repeated_heads(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  if (!is_operator(node, "FusedAttention") || node.attributes.has("group") ||
      node.output()->fact.rank() != 4) {
    return false;
  }
  const Integers order = {0, 1, 3, 2};
  const Repeated key = repeated_heads(untransposed(node.inputs[1], order));
  const Repeated value = repeated_heads(node.inputs[2]);
  if (key.heads == nullptr || value.heads == nullptr || key.times != value.times ||
      key.heads->fact.shape.value()[1] != value.heads->fact.shape.value()[1] ||
      node.output()->fact.shape.value()[1] != node.inputs[2]->fact.shape.value()[1]) {
    return false;
  }
  Builder& builder = rewrite.builder;
  std::vector<Value*> inputs = node.inputs;
  inputs[1] = builder.add("Transpose", {key.heads}, {{"perm", order}});
  inputs[2] = value.heads;
  Attributes attributes = node.attributes;
  attributes.set("group", key.times);
  return rewrite.replace(builder.add("FusedAttention", inputs, attributes));
}

/// Attention over [batch * heads, rows, size], whose operands were all [batch, heads, rows, size].
bool split_merged_heads(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  if (!is_operator(node, "FusedAttention") || node.output()->fact.rank() != 3) {
    return false;
  }
  Value* query = unmerged(node.inputs[0]);
  Value* key = unmerged(untransposed(node.inputs[1], {0, 2, 1}));
  Value* value = unmerged(node.inputs[2]);
  const auto has_same_heads = [&](const Value* other) {
    const Dims& shape = query->fact.shape.value();
    return other != nullptr && shape[1].is_constant() && shape[1].value() > 1 &&
           std::equal(shape.begin(), shape.begin() + 2, other->fact.shape.value().begin());
  };
  if (query == nullptr || !has_same_heads(key) || !has_same_heads(value)) {
    return false;
  }
  Builder& builder = rewrite.builder;
  const auto sizes = [&](Value* tensor, int64_t start, int64_t end) {
    return builder.add("Shape", {tensor}, {{"start", start}, {"end", end}});
  };
  const auto joined = [&](Value* first, Value* second) {
    return builder.add("Concat", {first, second}, {{"axis", int64_t{0}}});
  };
  const Attributes exactly = {{"allowzero", int64_t{1}}};
  Value* merged = sizes(node.inputs[0], 0, 1);
  Value* mask = node.inputs[3];
  if (mask != nullptr && mask->fact.rank() == 3) {
    Value* rows = sizes(mask, 1, 3);
    mask = builder.add("Expand", {mask, joined(merged, rows)});
    mask = builder.add("Reshape", {mask, joined(sizes(query, 0, 2), rows)}, exactly);
  }
  key = builder.add("Transpose", {key}, {{"perm", Integers{0, 1, 3, 2}}});
  Value* result = builder.add("FusedAttention", {query, key, value, mask}, node.attributes);
  return rewrite.replace(
      builder.add("Reshape", {result, joined(merged, sizes(result, 2, 4))}, exactly));
}

}  // namespace tenon
