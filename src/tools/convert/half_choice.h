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
};

/// It rewrites the analysis's graph.
HalfChoice choose_half(const Job& job, Analysis& analysis, ElementType type);

}  // namespace tenon::conversion
