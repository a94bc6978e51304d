#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace tenon {

/// A stretch of the graph whose shapes all follow from its inputs, so that one plan covers it. Most
/// models are one stage. A new one starts where a shape depends on data that must first be
/// computed.
struct Stage {
  struct Member {
    const Node* node;
    /// A shape depends on its result, so it is computed on the host while planning.
    bool decides_shapes = false;
    /// Members of one kind lower alike on inputs that lie alike. It is -1 for one of no other's
    /// kind.
    int kind = -1;
  };
  struct Input {
    const Value* value;
    /// A shape depends on its elements, so they are part of what selects a plan.
    bool decides_shapes = false;
  };

  /// Where a segment ends: after this many members, with this many outputs written.
  struct Cut {
    size_t members;
    size_t outputs;
  };

  /// Its one member has a `compute` hook, so it has no plan.
  bool runs_on_host = false;
  std::vector<Member> members;
  /// What it reads from the caller and from earlier stages.
  std::vector<Input> inputs;
  /// What the caller and later stages read from it.
  std::vector<const Value*> outputs;
  /// One for each segment of its plans but the last.
  std::vector<Cut> cuts;

  /// An If only hands its inputs to a branch, and the branch's outputs on.
  bool is_branch() const;
  /// Whether the host needs the elements of one of the inputs.
  bool reads_on_host(size_t input) const;
};

/// Which of its producer's outputs a value is. A node's outputs are made one after another.
inline size_t position_of(const Value& output) {
  return output.id - output.producer->output()->id;
}

/// Strings and containers belong to the host.
inline bool can_stay_on_device(const Fact& fact) {
  return fact.wrapping.is_plain() && fact.type != ElementType::string;
}

std::vector<Stage> split_into_stages(const Graph& graph);

/// One stage with the graph's own inputs and outputs. Segment i does only what the first
/// `output_counts[i]` outputs need, and one more does the rest. It reorders the graph's nodes.
/// Throws if a node runs on the host, or if a shape depends on data.
std::vector<Stage> cut_into_segments(Graph& graph, std::span<const size_t> output_counts,
                                     const std::vector<std::string>& input_names);

}  // namespace tenon
