#pragma once

// What mixed precision knows about each operator.

#include <optional>

#include "ops/operator.h"

namespace tenon::precision {

enum class Role : std::uint8_t {
  /// It stays float32.
  none,
  /// It is the reason for mixed precision, and runs in the half type whatever its inputs are in.
  gemm,
  /// The rest run in the half type once an input is. This one is a row of a table of weights.
  lookup,
  norm,
  arithmetic,
  movement,
  /// Movement that costs nothing.
  view,
};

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

/// Its result is of a modest size, however large its inputs are.
bool bounds_result(const Node& node);

/// Its result may be far larger than its inputs, or counts something.
bool grows(const Node& node);

/// That input is an angle, or decides a shape, an index, a place or a branch.
bool needs_exact(const Node& node, size_t input);

}  // namespace tenon::precision
