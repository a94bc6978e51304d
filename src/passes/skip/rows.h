#pragma once

// What the passes that leave out rows share. A row runs along a tensor's last axis. Axes count from
// the end here, so that broadcasting keeps their numbers.

#include "passes/rewrite.h"

namespace tenon {

/// The first `count` positions of an axis, or the last ones if it is negative. Cutting one out
/// commutes with broadcasting, whatever the sizes are.
struct Margin {
  int64_t axis = 0;
  int64_t count = 0;

  bool operator==(const Margin&) const = default;
};

/// For a Gather or a Slice that gives the same from just this much of its data.
std::optional<Margin> margin_read_by(const Node& node);

/// See Traits::row_inputs. It is empty unless the ranks are known.
InputSet row_inputs_of(const Node& node);

/// Of a node that has row inputs: it is a matmul, for whose sake alone rows are worth leaving out.
bool multiplies(const Node& node);

inline const Dim& size_along(const Value* value, int64_t axis) {
  return value->fact.shape.value()[value->fact.rank() + axis];
}

}  // namespace tenon
