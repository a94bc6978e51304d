// Moves a Gather or a Slice up through the steps that work row by row. A classifier's last layer
// then computes only its first token, and a language model's head only its last.

#include <ranges>
#include <unordered_map>

#include "passes/rules.h"
#include "passes/skip/rows.h"

namespace tenon {
namespace {

using Margins = std::unordered_map<const Node*, Margin>;

bool saves_work(const Margin& margin, const Value* value) {
  constexpr int64_t most_of_a_free_axis = 64;
  const Dim& size = size_along(value, margin.axis);
  const int64_t most = size.is_constant() ? size.value() / 2 : most_of_a_free_axis;
  return margin.axis < -1 && std::abs(margin.count) <= most;
}

/// The nodes that work row by row, and all of whose readers need one and the same margin.
Margins find_margins(const Graph& graph) {
  struct Demand {
    Margin margin;
    int64_t readers = 0;
  };
  std::unordered_map<const Value*, Demand> demands;
  const auto ask = [&](const Value* value, const Margin& margin) {
    Demand& demand = demands.try_emplace(value, Demand{margin}).first->second;
    demand.readers += demand.margin == margin ? 1 : 0;
  };
  Margins margins;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    const std::optional<Margin> read = margin_read_by(node);
    if (read && saves_work(*read, node.inputs[0])) {
      ask(node.inputs[0], *read);
    }
    const auto found = demands.find(node.output());
    if (found == demands.end() || found->second.readers != node.output()->uses) {
      continue;
    }
    const Margin margin = found->second.margin;
    const InputSet rows = row_inputs_of(node);
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      const Value* input = node.inputs[index];
      if (rows.contains(index) && input != nullptr && input->fact.rank() >= -margin.axis) {
        margins[&node] = margin;
        ask(input, margin);
      }
    }
  }
  return margins;
}

Value* cut_out(Builder& builder, Value* value, const Margin& margin) {
  if (value == nullptr || value->fact.rank() < -margin.axis ||
      size_along(value, margin.axis) == 1) {
    return value;
  }
  return margin.count > 0 ? builder.slice(value, margin.axis, 0, margin.count)
                          : builder.slice(value, margin.axis, margin.count);
}

}  // namespace

/// From the first matmul on, the nodes get twins that compute only the margin.
void skip_unread_rows(Graph& graph) {
  const Margins margins = find_margins(graph);
  if (margins.empty()) {
    return;
  }
  std::unordered_map<const Value*, Value*> twins;
  for (auto node = graph.nodes().begin(); node != graph.nodes().end(); ++node) {
    Graph::follow_replacements(node->inputs);
    const auto margin = margins.find(&*node);
    const bool has_margin = margin != margins.end();
    const auto has_twin = [&](const Value* input) { return twins.contains(input); };
    if (!std::ranges::any_of(node->inputs, has_twin) && !(has_margin && multiplies(*node))) {
      continue;
    }
    Builder builder(graph, node, node->origin);
    std::vector<Value*> inputs = node->inputs;
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (has_twin(inputs[index])) {
        inputs[index] = twins[inputs[index]];
      } else if (has_margin && row_inputs_of(*node).contains(index)) {
        inputs[index] = cut_out(builder, inputs[index], margin->second);
      }
    }
    Value* twin = builder.add_node(*node->op, inputs, node->attributes, 1).output();
    if (has_margin) {
      twins[node->output()] = twin;
    } else {
      graph.replace(node->output(), twin);
    }
  }
  graph.erase_dead_nodes();
}

}  // namespace tenon
