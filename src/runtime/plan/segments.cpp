#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "base/text/text.h"
#include "ops/autodiff/gradient.h"
#include "ops/framework/builder.h"
#include "runtime/plan/stages.h"

namespace tenon {
namespace {

/// Moves to the end the nodes that these outputs do not need, and returns how many others there
/// are.
size_t put_first(Graph& graph, std::span<Value* const> outputs) {
  std::unordered_set<const Node*> needed;
  for (const Value* output : outputs) {
    needed.insert(output->producer);
  }
  std::list<Node>& nodes = graph.nodes();
  for (const Node& node : std::views::reverse(nodes)) {
    for (const Value* input : needed.contains(&node) ? node.inputs : std::vector<Value*>()) {
      if (input != nullptr && input->producer != nullptr) {
        needed.insert(input->producer);
      }
    }
  }
  nodes.sort([&](const Node& left, const Node& right) {
    return needed.contains(&left) && !needed.contains(&right);
  });
  return needed.size();
}

void require_one_plan(const Graph& graph, const std::vector<Stage>& stages,
                      const std::vector<std::string>& names) {
  std::vector<std::string> reasons;
  for (size_t index = 0; index < stages.size(); ++index) {
    const std::string first = stages[index].members[0].node->origin.description();
    if (stages[index].runs_on_host) {
      reasons.push_back(first + " runs on the host");
    } else if (index > 0 && !stages[index - 1].runs_on_host) {
      reasons.push_back(first + " has a shape that depends on data");
    }
  }
  for (const auto& [value, decides_shapes] : stages[0].inputs) {
    if (decides_shapes) {
      const auto input = std::ranges::find(graph.inputs(), value) - graph.inputs().begin();
      reasons.push_back("a shape depends on the elements of " + in_quotes(names[input]));
    }
  }
  if (!reasons.empty()) {
    fail(ErrorCode::not_implemented, "Tenon trains only what it can plan as a whole:\n  {}",
         join(reasons, "\n  "));
  }
}

}  // namespace

std::vector<Stage> cut_into_segments(Graph& graph, std::span<const size_t> output_counts,
                                     const std::vector<std::string>& input_names) {
  // Each output gets a node, even if it is an input, a constant or the same as another.
  std::vector<Value*> outputs;
  for (Value* output : graph.outputs()) {
    const Origin origin =
        output->producer == nullptr ? Origin{"Output", ""} : output->producer->origin;
    outputs.push_back(
        Builder(graph, graph.nodes().end(), origin).add(stop_gradient_operator, {output}));
  }
  // Each sort keeps the order that the one before made among the later nodes.
  std::vector<Stage::Cut> cuts;
  for (const size_t count : std::views::reverse(output_counts)) {
    cuts.insert(cuts.begin(), {put_first(graph, std::span(outputs).first(count)), count});
  }
  std::vector<Stage> stages = split_into_stages(graph);
  require_one_plan(graph, stages, input_names);
  Stage& stage = stages[0];
  stage.inputs.clear();
  for (const Value* input : graph.inputs()) {
    stage.inputs.push_back({input});
  }
  stage.outputs.assign(outputs.begin(), outputs.end());
  stage.cuts = std::move(cuts);
  return stages;
}

}  // namespace tenon
