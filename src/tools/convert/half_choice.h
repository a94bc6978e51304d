#pragma once

#include <set>

#include "tools/convert/analysis.h"
#include "tools/convert/steps.h"

namespace tenon::conversion {

struct HalfChoice {
  /// The names of the nodes that may work in the half type.
  NameSet nodes;
  /// A node's name and one of its inputs, which is a mask: huge, and just as good if less so.
  std::set<std::pair<Name, size_t>> masks;

  /// False for an input of a chosen node that stays float32 all the same.
  static bool narrows(const NodeMessage& node, size_t input);
};

/// It rewrites the analysis's graph.
HalfChoice choose_half(const Job& job, Analysis& analysis, ElementType type);

}  // namespace tenon::conversion
