// Rewrites of the nodes that hold graphs. They run while constants are folded, so each sees the
// final facts about its node's inputs, and the nodes after it see what it found out.

#include <unordered_map>

#include "ops/framework/pieces.h"
#include "ops/framework/subgraph.h"
#include "passes/optimize.h"
#include "passes/rules.h"

namespace tenon {
namespace {

/// Tells a subgraph what is now known about its node's inputs. A carried value gets the shape of
/// its first round, which may be too much.
void update_inputs(const Node& node, Subgraph& subgraph) {
  for (size_t index = 0; index < subgraph.feeds.size(); ++index) {
    const Feed& feed = subgraph.feeds[index];
    if (feed.kind != Feed::Kind::other) {
      Fact& fact = subgraph.graph.inputs()[index]->fact;
      fact.shape = first_shape(feed, node.inputs[feed.source]->fact);
      fact = as_input(fact, index);
    }
  }
}

/// The graph's outputs still hand the input on, so that it need not be kept twice.
void read_as_constant(Graph& graph, Value* input, const Tensor& tensor) {
  Value* constant = graph.add_constant(tensor);
  for (Node& reader : graph.nodes()) {
    const int64_t count = std::ranges::count(reader.inputs, input);
    std::ranges::replace(reader.inputs, input, constant);
    input->uses -= count;
    constant->uses += count;
  }
}

/// For the inputs that have been folded since the subgraph was read, and for carried ones that
/// never change, as the weights of a loop from TensorFlow are.
void bring_constants_in(const Node& node, Subgraph& subgraph) {
  Graph& graph = subgraph.graph;
  for (size_t index = 0; index < subgraph.feeds.size(); ++index) {
    const Feed& feed = subgraph.feeds[index];
    if (feed.kind == Feed::Kind::whole && node.inputs[feed.source]->is_constant()) {
      graph.replace(graph.inputs()[index],
                    graph.add_constant(*node.inputs[feed.source]->fact.constant));
    } else if (feed.kind == Feed::Kind::carried && node.inputs[feed.source]->is_constant() &&
               graph.outputs()[feed.output] == graph.inputs()[index] &&
               graph.inputs()[index]->fact.wrapping.is_plain()) {
      read_as_constant(graph, graph.inputs()[index], *node.inputs[feed.source]->fact.constant);
    }
  }
}

/// Forgets what the next round would contradict about the carried values. False if that is nothing.
bool loosen_carried_shapes(Subgraph& subgraph) {
  bool changed = false;
  for (size_t index = 0; index < subgraph.feeds.size(); ++index) {
    const Feed& feed = subgraph.feeds[index];
    Fact& fact = subgraph.graph.inputs()[index]->fact;
    if (feed.kind == Feed::Kind::carried && fact.shape) {
      const Fact& next = subgraph.graph.outputs()[feed.output]->fact;
      const std::optional<Dims> common = as_input(either(fact, next), index).shape;
      changed = changed || common != fact.shape;
      fact.shape = common;
    }
  }
  return changed;
}

/// Finds the shapes that hold in every round, and then applies `pass`. A subgraph that turns out
/// not to fit its inputs keeps that as its fault.
void revise(const Node& node, Subgraph& subgraph, FunctionRef<void(Graph&)> pass) {
  try {
    update_inputs(node, subgraph);
    do {
      apply_rules(subgraph.graph, {refresh_facts});
    } while (loosen_carried_shapes(subgraph));
    pass(subgraph.graph);
    subgraph.note_results();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_graph) {
      throw;
    }
    subgraph.fault.emplace(ErrorCode::invalid_argument, subgraph.name + ": " + error.what());
  }
}

/// Leaves out the node's inputs that were added for a subgraph which no longer reads them.
void drop_unread_inputs(Node& node, const Subgraph& subgraph) {
  for (size_t index = subgraph.argument_count; index < subgraph.feeds.size(); ++index) {
    if (subgraph.fault || subgraph.graph.inputs()[index]->uses == 0) {
      --std::exchange(node.inputs[subgraph.feeds[index].source], nullptr)->uses;
    }
  }
}

}  // namespace

/// An If whose condition has become a constant gives way to the nodes of its branch.
bool inline_known_branch(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  if (!is_operator(node, "If") || !node.inputs[0]->is_constant()) {
    return false;
  }
  const bool holds = only_element(*node.inputs[0]->fact.constant, "its condition") != 0;
  const Subgraph& branch = *subgraphs_of(node.attributes)[holds ? 0 : 1];
  if (branch.fault) {
    throw Error(*branch.fault);
  }
  std::unordered_map<const Value*, Value*> copies;
  for (size_t index = 0; index < branch.feeds.size(); ++index) {
    copies[branch.graph.inputs()[index]] = node.inputs[branch.feeds[index].source];
  }
  const auto copy_of = [&](const Value* value) {
    Value*& copy = copies[value];
    if (copy == nullptr && value != nullptr) {
      copy = rewrite.builder.constant(value->fact.constant.value());
    }
    return copy;
  };
  for (const Node& inner : branch.graph.nodes()) {
    std::vector<Value*> inputs(inner.inputs.size());
    std::ranges::transform(inner.inputs, inputs.begin(), copy_of);
    rewrite.builder.set_origin(inner.origin);
    const Node& added =
        rewrite.builder.add_node(*inner.op, inputs, inner.attributes, inner.outputs.size());
    for (size_t index = 0; index < inner.outputs.size(); ++index) {
      copies[inner.outputs[index]] = added.outputs[index];
    }
  }
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    rewrite.replace(copy_of(branch.graph.outputs()[index]), index);
  }
  return true;
}

/// Replaces nothing.
bool optimize_subgraphs(Rewrite& rewrite) {
  Node& node = rewrite.node;
  for (const std::shared_ptr<Subgraph>& subgraph : subgraphs_of(node.attributes)) {
    if (!subgraph->fault) {
      if (rewrite.mixing != nullptr) {
        precision::enter_subgraph(*rewrite.mixing, node, subgraph);
      }
      bring_constants_in(node, *subgraph);
      revise(node, *subgraph,
             [&](Graph& graph) { optimize(graph, rewrite.capabilities, rewrite.mixing); });
      drop_unread_inputs(node, *subgraph);
    }
  }
  return false;
}

void settle_shapes(Graph& graph) {
  const Rule settle_subgraphs = [](Rewrite& rewrite) {
    for (const std::shared_ptr<Subgraph>& subgraph : subgraphs_of(rewrite.node.attributes)) {
      if (!subgraph->fault) {
        revise(rewrite.node, *subgraph, [](Graph& inner) { settle_shapes(inner); });
      }
    }
    return false;
  };
  apply_rules(graph, {settle_subgraphs, refresh_facts, dequantize_block_weights});
}

}  // namespace tenon
