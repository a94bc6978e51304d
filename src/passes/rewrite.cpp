#include "passes/rewrite.h"

#include <algorithm>

#include "base/error.h"

namespace tenon {

void apply_rules(Graph& graph, std::initializer_list<Rule> rules, const Capabilities& capabilities,
                 precision::Mixing* mixing) {
  std::list<Node>& nodes = graph.nodes();
  for (auto position = nodes.begin(); position != nodes.end();) {
    Node& node = *position;
    if (node.dead) {
      ++position;
      continue;
    }
    Graph::follow_replacements(node.inputs);
    const auto previous = position == nodes.begin() ? nodes.end() : std::prev(position);
    Builder builder(graph, position, node.origin);
    Rewrite rewrite{node, builder, capabilities, mixing};
    bool replaced = false;
    try {
      replaced = std::ranges::any_of(rules, [&](Rule rule) { return rule(rewrite); });
    } catch (const Error& error) {
      const bool is_misfit = error.code() == ErrorCode::invalid_argument;
      fail(is_misfit ? ErrorCode::invalid_graph : error.code(), "{}: {}", node.origin.description(),
           error.what());
    }
    if (replaced) {
      position = previous == nodes.end() ? nodes.begin() : std::next(previous);
    } else {
      ++position;
    }
  }
  graph.erase_dead_nodes();
}

Node* made_only_for_reader(const Value* value, std::string_view name) {
  return value != nullptr && value->uses == 1 ? made_by(value, name) : nullptr;
}

Value* other_input(const Node* node, const Value* known) {
  if (node == nullptr || known == nullptr) {
    return nullptr;
  }
  if (node->inputs[0] == known) {
    return node->inputs[1];
  }
  return node->inputs[1] == known ? node->inputs[0] : nullptr;
}

std::optional<double> scalar_beside(const Value* constant, const Value* partner) {
  if (constant->fact.rank() > std::max<int64_t>(partner->fact.rank(), 0)) {
    return std::nullopt;
  }
  return constant->fact.scalar();
}

WithScalar split_scalar(const Node* node) {
  for (size_t side = 0; node != nullptr && side < 2; ++side) {
    Value* value = node->inputs[side];
    if (const std::optional<double> scalar = scalar_beside(node->inputs[1 - side], value)) {
      return {value, *scalar};
    }
  }
  return {};
}

WithScalar strip_factors(Value* value) {
  WithScalar result{value, 1};
  while (true) {
    const WithScalar product = split_scalar(made_only_for_reader(result.value, "Mul"));
    const Node* quotient = made_only_for_reader(result.value, "Div");
    const std::optional<double> divisor =
        quotient == nullptr ? std::nullopt
                            : scalar_beside(quotient->inputs[1], quotient->inputs[0]);
    if (product.value != nullptr) {
      result = {product.value, result.scalar * product.scalar};
    } else if (divisor) {
      result = {quotient->inputs[0], result.scalar / *divisor};
    } else {
      return result;
    }
  }
}

bool known_to_broadcast(const Fact& part, const Fact& whole) {
  if (!part.shape || !whole.shape) {
    return false;
  }
  const int64_t added = whole.rank() - part.rank();
  for (int64_t axis = 0; axis < whole.rank(); ++axis) {
    if ((*whole.shape)[axis] != 1 && (axis < added || (*part.shape)[axis - added] == 1)) {
      return true;
    }
  }
  return false;
}

}  // namespace tenon
