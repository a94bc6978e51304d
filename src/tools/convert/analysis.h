#pragma once

// What Tenon's own importer finds out about a draft. Nodes that it does not know, and those that
// depend on them without a declared type, are passed over.

#include "graph/graph.h"
#include "tools/convert/draft.h"

namespace tenon::conversion {

struct Analysis {
  /// Null if nothing is known.
  const Fact* fact(Name value) const;
  bool is_float32(Name value) const;

  /// Its nodes have the draft's as their origins. Large constants of floats or quantised values are
  /// zeros in it.
  Graph graph;
  std::unordered_map<Name, Fact> facts;
  /// The nodes whose first result is their first input.
  NameSet idle_nodes;
  /// The weights that the zeros stand for, by where those lie.
  std::unordered_map<const void*, Name> stand_ins;
};

Analysis analyze(Draft& draft);

/// The results of a node that reads only constants; nothing if they cannot be found at load.
std::optional<std::vector<Tensor>> compute_constants(const Draft& draft, const NodeMessage& node,
                                                     const onnx::Opsets& opsets,
                                                     std::span<const Weight> inputs);

}  // namespace tenon::conversion
