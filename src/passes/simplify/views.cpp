// What PyTorch's exporter and Hugging Face's masks write in place of a view, and so cost a copy.

#include <cmath>
#include <numeric>

#include "passes/rules.h"

namespace tenon {
namespace {

/// True if no element is below `bound`: the value is a rising Range of integers, with axes added.
bool starts_from(const Value* value, double bound) {
  while (const Node* view = made_by(value, "Unsqueeze")) {
    value = view->inputs[0];
  }
  const Node* range = made_by(value, "Range");
  if (range == nullptr || !is_integer(value->fact.type)) {
    return false;
  }
  const std::optional<double> start = range->inputs[0]->fact.scalar();
  const std::optional<double> step = range->inputs[2]->fact.scalar();
  // Beyond this, a float64 would not tell integers apart.
  constexpr double exact_limit = 1e15;
  return start && step && *start >= bound && *step > 0 && std::abs(*start) < exact_limit;
}

/// Empty if it is not known. The result's own shape is less plain, since a 0 there copies a size.
Dims asked_shape(const Node& reshape) {
  const Fact& fact = reshape.inputs[1]->fact;
  if (const std::optional<Integers> sizes = fact.integers()) {
    return {sizes->begin(), sizes->end()};
  }
  return fact.elements.value_or(Dims());
}

}  // namespace

/// Reshape(Transpose(Reshape(x))) that merges all but the last two axes, swaps those, and restores
/// the others is one Transpose. (Where a free axis is empty, the Reshapes would fail instead.)
bool recognize_matrix_transpose(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const Node* swap = is_operator(node, "Reshape") ? made_by(node.inputs[0], "Transpose") : nullptr;
  const Node* merge = swap == nullptr ? nullptr : made_by(swap->inputs[0], "Reshape");
  if (merge == nullptr || swap->attributes.integers("perm") != Integers{0, 2, 1}) {
    return false;
  }
  Value* x = merge->inputs[0];
  const int64_t rank = x->fact.rank();
  const Dims merged = asked_shape(*merge);
  if (rank < 2 || merged.size() != 3) {
    return false;
  }
  Dims shape = x->fact.shape.value();
  const bool keeps_matrices = merged[1] == shape[rank - 2] && merged[2] == shape[rank - 1];
  std::swap(shape[rank - 2], shape[rank - 1]);
  if (!keeps_matrices || asked_shape(node) != shape || std::ranges::count(shape, Dim(0)) > 0) {
    return false;
  }
  Integers order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[rank - 2], order[rank - 1]);
  return rewrite.replace(rewrite.builder.add("Transpose", {x}, {{"perm", order}}));
}

/// positions >= 0 is true throughout. As a broadcast, it lets a mask stay one row for all queries.
bool fold_certain_comparison(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  if (!is_operator(node, "GreaterOrEqual")) {
    return false;
  }
  const std::optional<double> bound = scalar_beside(node.inputs[1], node.inputs[0]);
  if (!bound || !starts_from(node.inputs[0], *bound)) {
    return false;
  }
  Builder& builder = rewrite.builder;
  return rewrite.replace(builder.add(
      "Expand", {builder.scalar(ElementType::boolean, 1), builder.add("Shape", {node.inputs[0]})}));
}

}  // namespace tenon
