#include "passes/skip/rows.h"

#include <algorithm>

#include "ops/framework/inference.h"

namespace tenon {
namespace {

std::optional<Margin> margin_of_gather(const Node& node, int64_t rank) {
  const Integers indices = node.inputs[1]->fact.integers().value_or(Integers());
  if (indices.empty()) {
    return std::nullopt;
  }
  const auto [least, most] = std::ranges::minmax(indices);
  if ((least < 0 && most >= 0) || least < -INT32_MAX || most >= INT32_MAX) {
    return std::nullopt;
  }
  return Margin{resolve_axis(node.attributes.integer("axis", 0), rank) - rank,
                least < 0 ? least : most + 1};
}

std::optional<Margin> margin_of_slice(const Node& node, int64_t rank) {
  const auto number = [&](size_t index, int64_t fallback) -> std::optional<int64_t> {
    const std::optional<Integers> values =
        node.input(index) == nullptr ? Integers{fallback} : node.inputs[index]->fact.integers();
    return values && values->size() == 1 ? std::optional(values->front()) : std::nullopt;
  };
  const std::optional<int64_t> start = number(1, 0);
  const std::optional<int64_t> end = number(2, 0);
  const std::optional<int64_t> axis = number(3, 0);
  if (!start || !end || !axis || number(4, 1) != 1) {
    return std::nullopt;
  }
  const bool is_first = *start >= 0 && *end > 0 && *end < INT32_MAX;
  const bool is_last = *start < 0 && *start > -INT32_MAX && (*end < 0 || *end >= INT32_MAX);
  if (!is_first && !is_last) {
    return std::nullopt;
  }
  return Margin{resolve_axis(*axis, rank) - rank, is_first ? *end : *start};
}

}  // namespace

std::optional<Margin> margin_read_by(const Node& node) {
  const bool gathers = is_operator(node, "Gather");
  if ((!gathers && !is_operator(node, "Slice")) || node.inputs[0]->fact.rank() < 2) {
    return std::nullopt;
  }
  return (gathers ? margin_of_gather : margin_of_slice)(node, node.inputs[0]->fact.rank());
}

InputSet row_inputs_of(const Node& node) {
  const auto has_rank = [](const Value* value) { return value == nullptr || value->fact.shape; };
  if (!std::ranges::all_of(node.inputs, has_rank) || !has_rank(node.output())) {
    return {};
  }
  return node.op->formula != nullptr ? InputSet::from(0) : traits_of(node).row_inputs;
}

bool multiplies(const Node& node) {
  return !row_inputs_of(node).contains(1);
}

}  // namespace tenon
