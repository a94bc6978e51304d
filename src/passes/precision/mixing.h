#pragma once

// Mixed precision: a float32 graph becomes what an export in a half type would be, but for the
// steps where that would overflow or lose meaning. Its inputs and outputs keep their types.

#include <map>
#include <set>
#include <unordered_set>

#include "graph/graph.h"

namespace tenon {

struct Subgraph;

namespace precision {

/// It serves one model, and carries what its graphs need to know of each other.
struct Mixing {
  /// float16 or bfloat16.
  ElementType type;
  int threads = 1;

  /// The inputs of subgraphs that must not be rounded, and the graphs that have such an output.
  std::set<const Value*> hazardous_inputs{};
  std::set<const Graph*> hazardous_graphs{};
  /// Kept alive, so that no address in these tables comes to stand for something else.
  std::map<const Graph*, std::shared_ptr<Subgraph>> subgraphs{};
  /// The subgraphs that carry values from round to round.
  std::set<const Graph*> loops{};
  /// The largest finite magnitude of each constant that has been looked at.
  std::map<const Value*, float> magnitudes{};
  /// The constants that subgraphs have rounded, each with its result, by the address of their
  /// elements. Graphs that share a weight then share its rounded form too.
  std::multimap<const void*, std::pair<Tensor, Tensor>> rounded{};
  /// For each cast back to float32, what it reads. Only those of the last graph are kept.
  std::map<const Value*, Value*> halves{};
};

/// Notes what flows into a subgraph of `node`. It comes before the subgraph is rewritten.
void enter_subgraph(Mixing& mixing, const Node& node, const std::shared_ptr<Subgraph>& subgraph);

/// The nodes that are to run in the half type.
std::unordered_set<const Node*> choose_half_nodes(const Graph& graph, Mixing& mixing);

/// It leaves Cast nodes where the types change, for element-wise fusion to take in.
void mix(Graph& graph, Mixing& mixing);

}  // namespace precision
}  // namespace tenon
