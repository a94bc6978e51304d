#pragma once

#include "graph/graph.h"
#include "passes/precision/mixing.h"

namespace tenon {

/// Remembers a graph as it is before rewrites, to tell afterwards what became of each node.
class Lineage {
 public:
  struct Entry {
    Origin origin;
    std::vector<Value*> inputs;
    std::vector<Value*> outputs;
    /// Its results follow from constants and sizes alone.
    bool is_known_early = false;
    /// The node that does its work now, if any does. trace() sets it.
    const Node* heir = nullptr;
  };

  explicit Lineage(const Graph& graph);

  /// Comes after the rewrites. `mixing` is what they were given.
  void trace(const std::optional<precision::Mixing>& mixing = {});

  /// The result of a node that now holds an old value, perhaps in a half type; null if the value
  /// was folded, or never leaves a fused node.
  Value* survivor(Value* value) const;

  /// The nodes of the user's file whose work a node does, in their order.
  std::vector<Origin> origins_of(const Node& heir) const;

  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
  std::map<const Value*, Value*> halves_;
  std::multimap<const Node*, size_t> by_heir_;
};

}  // namespace tenon
