#include "passes/simplify/loop_bodies.h"

#include "passes/rewrite.h"

namespace tenon {
namespace {

/// A carried value that the body only appends to: the body gives the piece, and the loop joins them
/// all at its end.
void peel_append(Graph& graph, const Value* carried, Feed& feed) {
  Value* longer = graph.outputs()[feed.output];
  const Node* join = made_only_for_reader(longer, "Concat");
  join = join != nullptr ? join : made_only_for_reader(longer, "SequenceInsert");
  if (join == nullptr || join->inputs[0] != carried || carried->uses != 1 ||
      join->input(1) == nullptr ||
      std::ranges::count(join->inputs, nullptr) + 2 != std::ssize(join->inputs)) {
    return;
  }
  feed.kind = Feed::Kind::appended;
  feed.axis = join->attributes.integer("axis", 1);
  graph.replace(longer, join->inputs[1]);
  graph.erase_dead_nodes();
}

bool has_unit_steps(const Node& slice) {
  const Value* steps = slice.input(4);
  const std::optional<Integers> given = steps == nullptr ? Integers() : steps->fact.integers();
  return given && std::ranges::count(*given, 1) == std::ssize(*given);
}

/// A plan holds the place of each view. So where that follows the round, the host cuts the slice,
/// and the plan after it sees only a shape.
void cut_slices_on_host(Subgraph& body) {
  std::vector<bool> follows_round(body.graph.value_count());
  for (size_t index = 0; index < body.argument_count; ++index) {
    follows_round[body.graph.inputs()[index]->id] = true;
  }
  const auto follows = [&](const Value* value) {
    return value != nullptr && follows_round[value->id];
  };
  for (Node& node : body.graph.nodes()) {
    for (const Value* output : node.outputs) {
      follows_round[output->id] =
          !node.op->reads_only_shapes && std::ranges::any_of(node.inputs, follows);
    }
    if (is_operator(node, "Slice") && follows(node.input(1)) && has_unit_steps(node)) {
      node.op = find_operator("HostSlice");
    }
  }
}

}  // namespace

void steady_rounds(const Node& node, Subgraph& body, const Capabilities& capabilities) {
  const bool is_loop = is_operator(node, "Loop");
  for (size_t index = 0; is_loop && index < body.argument_count; ++index) {
    if (body.feeds[index].kind == Feed::Kind::carried) {
      peel_append(body.graph, body.graph.inputs()[index], body.feeds[index]);
    }
  }
  if (capabilities.shares_host_memory && (is_loop || is_operator(node, "Scan"))) {
    cut_slices_on_host(body);
  }
}

}  // namespace tenon
