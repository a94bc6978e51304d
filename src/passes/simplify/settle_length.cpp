// A decoder's total length grows with every token, and a plan depends on it. Where the caches have
// room to spare, it is only a bound, so it can be rounded up: one plan then serves many tokens.
//
// The mask that the length is measured on grows too. So all that reads the mask goes first, into a
// small stage of its own, which the host's SettleLength ends.

#include <unordered_set>

#include "passes/rules.h"

namespace tenon {
namespace {

// Inputs of GroupQueryAttention.
constexpr size_t past_key = 3;
constexpr size_t lengths = 5;
constexpr size_t total_length = 6;
constexpr size_t position_ids = 9;
constexpr size_t bias = 10;

/// With positions, a bias or an output of the scores, the exact total decides more than the bound.
/// The cache must be an input of the graph, so that its size is known from the start.
bool takes_a_bound(const Node& node) {
  const Value* cache =
      is_operator(node, "com.microsoft.GroupQueryAttention") ? node.input(past_key) : nullptr;
  return cache != nullptr && cache->producer == nullptr && !cache->is_constant() &&
         cache->fact.rank() == 4 && !node.inputs[total_length]->is_constant() &&
         node.input(position_ids) == nullptr && node.input(bias) == nullptr &&
         node.outputs.size() <= 3;
}

/// Moves the nodes that the values depend on to the front, and returns the place after them.
Graph::Position hoist_makers(Graph& graph, std::initializer_list<const Value*> values) {
  std::unordered_set<const Node*> makers;
  std::vector<const Value*> pending = values;
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (value != nullptr && value->producer != nullptr && makers.insert(value->producer).second) {
      pending.insert(pending.end(), value->producer->inputs.begin(), value->producer->inputs.end());
    }
  }
  // A list's sort is stable, and moves no node in memory.
  graph.nodes().sort([&](const Node& left, const Node& right) {
    return makers.contains(&left) && !makers.contains(&right);
  });
  return std::next(graph.nodes().begin(), std::ssize(makers));
}

}  // namespace

void settle_length(Graph& graph) {
  std::vector<Node*> layers;
  for (Node& node : graph.nodes()) {
    if (takes_a_bound(node) &&
        (layers.empty() || node.inputs[total_length] == layers[0]->inputs[total_length])) {
      layers.push_back(&node);
    }
  }
  // One layer alone is planned as quickly as the extra stage would be.
  if (layers.size() < 2) {
    return;
  }
  Value* total = layers[0]->inputs[total_length];
  Builder builder(graph, hoist_makers(graph, {total, layers[0]->inputs[lengths]}),
                  layers[0]->origin);
  std::vector<Value*> sizes;
  sizes.reserve(layers.size());
  for (const Node* layer : layers) {
    sizes.push_back(builder.add("Shape", {layer->inputs[past_key]},
                                {{"start", int64_t{2}}, {"end", int64_t{3}}}));
  }
  Value* bound =
      builder.add("SettleLength", {total, builder.add("Concat", sizes, {{"axis", int64_t{0}}})});
  for (Node* layer : layers) {
    layer->inputs[total_length] = bound;
    ++bound->uses;
    --total->uses;
  }
  apply_rules(graph, {collapse_size_arithmetic});
}

}  // namespace tenon
