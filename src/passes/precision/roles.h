#pragma once

// What mixed precision makes of the traits of an operator.

#include "ops/operator.h"

namespace tenon::precision {

Role role_of(const Node& node);

/// What an input of a node with a role is for.
enum class Use : std::uint8_t {
  /// It keeps its type.
  other,
  operand,
  /// An operand that does no harm if it is too small for the half type, like a bias.
  addend,
  /// An operand for which the half type's largest value does as well as any larger, like a mask.
  saturating,
};

Use use_of(const Node& node, size_t input);

/// That input is an angle, or decides a shape, an index, a place or a branch.
bool needs_exact(const Node& node, size_t input);

}  // namespace tenon::precision
