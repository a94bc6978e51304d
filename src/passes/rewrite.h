#pragma once

#include <cmath>
#include <initializer_list>

#include "ops/framework/builder.h"
#include "primitives/capabilities.h"

namespace tenon {

namespace precision {
struct Mixing;
}

/// A node that a rule may replace. The builder adds nodes just in front of it.
struct Rewrite {
  Node& node;
  Builder& builder;
  const Capabilities& capabilities;
  /// Null unless the model is to run in mixed precision.
  precision::Mixing* mixing;

  /// Returns true, so that a rule can end with it.
  bool replace(Value* value, size_t output = 0) const {
    builder.graph().replace(node.outputs[output], value);
    return true;
  }
};

/// Looks back from a node for a pattern that ends there. It returns true if it replaced the node,
/// and must add no node otherwise.
using Rule = bool (*)(Rewrite&);

/// Offers each node, in order, to each rule until one takes it. The nodes that a rule adds are
/// offered in their turn.
void apply_rules(Graph& graph, std::initializer_list<Rule> rules,
                 const Capabilities& capabilities = {}, precision::Mixing* mixing = nullptr);

// Helpers for matching. Each passes a null on, so that they chain.

/// Small enough that weights which are multiplied by it overflow only where the plain graph would.
inline bool is_safe_to_fold(double factor) {
  return std::abs(factor) < 1e12;
}

/// made_by(), if nothing but one node reads `value`, so that fusing it leaves nothing behind.
Node* made_only_for_reader(const Value* value, std::string_view name);

/// Of a node with two inputs, the one that is not `known`; null if neither is `known`.
Value* other_input(const Node* node, const Value* known);

/// The value of `constant` if it has one element and too few axes to add any to `partner`.
std::optional<double> scalar_beside(const Value* constant, const Value* partner);

/// A value and a constant number that a node combines.
struct WithScalar {
  Value* value = nullptr;
  double scalar = 0;
};

/// For a node whose two inputs commute. `value` is null unless one of them is a scalar.
WithScalar split_scalar(const Node* node);

/// `value` as some value times a factor, looking through Mul and Div by scalars that only it reads.
WithScalar strip_factors(Value* value);

/// True if broadcasting `part` to `whole` is known to repeat its elements.
bool known_to_broadcast(const Fact& part, const Fact& whole);

}  // namespace tenon
