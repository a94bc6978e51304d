#include "runtime/execute/paused_engine.h"

#include <ranges>
#include <unordered_set>

#include "base/text/text.h"
#include "ops/autodiff/gradient.h"
#include "ops/framework/builder.h"
#include "ops/framework/expectations.h"
#include "runtime/plan/lowering_cache.h"
#include "runtime/plan/planner.h"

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

/// One stage, with the graph's own inputs and outputs.
std::vector<Stage> make_stage(Graph& graph, size_t early_outputs,
                              const std::vector<std::string>& input_names) {
  // Each output gets a node, even if it is an input, a constant or the twin of another.
  std::vector<Value*> outputs;
  for (Value* output : graph.outputs()) {
    const Origin origin =
        output->producer == nullptr ? Origin{"Output", ""} : output->producer->origin;
    outputs.push_back(
        Builder(graph, graph.nodes().end(), origin).add(stop_gradient_operator, {output}));
  }
  const size_t early_members = put_first(graph, std::span(outputs).first(early_outputs));
  std::vector<Stage> stages = split_into_stages(graph);
  require_one_plan(graph, stages, input_names);
  Stage& stage = stages[0];
  stage.inputs.clear();
  for (const Value* input : graph.inputs()) {
    stage.inputs.push_back({input});
  }
  stage.outputs.assign(outputs.begin(), outputs.end());
  stage.pause = {early_members, early_outputs};
  return stages;
}

/// Some of a plan's steps, as a plan that has the whole one's arena as one more output.
std::shared_ptr<const Plan> part_of(const Plan& whole, std::span<const Plan::PlannedStep> steps) {
  const auto part = std::make_shared<Plan>();
  part->operations = whole.operations;
  part->outputs = whole.outputs;
  part->outputs.push_back({ElementType::uint8, {whole.arena_bytes}, {}});
  part->uses_endpoint.resize(whole.uses_endpoint.size() + 1);
  const int tape = static_cast<int>(part->uses_endpoint.size());
  for (Plan::PlannedStep step : steps) {
    const auto operands = std::span(whole.operands).subspan(step.first_input, step.operand_count);
    step.first_output += part->operands.size() - step.first_input;
    step.first_input = part->operands.size();
    if (step.step->scratch_bytes > 0) {
      part->scratch_base = tape;
      part->uses_endpoint[tape - 1] = true;
    }
    part->add_step(step);
    for (Plan::Operand operand : operands) {
      operand.base = operand.base == 0 ? tape : operand.base;
      if (operand.base > 0) {
        part->uses_endpoint[operand.base - 1] = true;
      }
      part->operands.push_back(operand);
    }
  }
  return part;
}

}  // namespace

PausedEngine::PausedEngine(Graph graph, size_t early_outputs, std::unique_ptr<Device> device,
                           std::vector<std::string> input_names)
    : graph_(std::move(graph)),
      device_(std::move(device)),
      input_names_(std::move(input_names)),
      stages_(make_stage(graph_, early_outputs, input_names_)),
      weights_([&] {
        LoadedWeights loaded;
        return Weights(graph_, stages_, *device_, loaded);
      }()),
      workspace_(*device_) {
  sort_into_kinds(stages_[0], weights_);
}

PausedEngine::Schedule PausedEngine::plan(std::span<const Shape> input_shapes) const {
  if (input_shapes.size() != input_names_.size()) {
    reject("it takes {} inputs, and is given {}", input_names_.size(), input_shapes.size());
  }
  Schedule schedule;
  std::vector<Fact> facts;
  for (const Value* input : graph_.inputs()) {
    const size_t index = facts.size();
    facts.push_back(Fact::of_shape(input->fact.type, input_shapes[index]));
    if (input->fact.shape && !may_be_equal(*input->fact.shape, facts.back().shape.value())) {
      reject("input {} must be {}, and is {}", in_quotes(input_names_[index]),
             input->fact.description(), facts.back().description());
    }
    schedule.bytes.push_back(
        checked_multiply(element_count(input_shapes[index]), width_of(input->fact.type)));
  }
  schedule.whole = make_plan(stages_[0], facts, weights_, *device_, input_names_);
  device_->load_kernels();
  const Plan& whole = *schedule.whole;
  const auto pause =
      std::ranges::find(whole.steps, whole.operations_before_pause, &Plan::PlannedStep::operation);
  schedule.halves = {part_of(whole, {whole.steps.begin(), pause}),
                     part_of(whole, {pause, whole.steps.end()})};
  for (const Plan::Output& output : schedule.halves[0]->outputs) {
    schedule.bytes.push_back(element_count(output.shape) * width_of(output.type));
  }
  return schedule;
}

void PausedEngine::run(const Schedule& schedule, size_t half,
                       std::span<void* const> addresses) const {
  if (addresses.size() != schedule.bytes.size()) {
    reject("it takes {} addresses, and is given {}", schedule.bytes.size(), addresses.size());
  }
  const std::shared_ptr<const Plan>& plan = schedule.halves.at(half);
  const bool is_on_device = !device_->shares_host_memory();
  std::vector<Endpoint> endpoints;
  endpoints.reserve(addresses.size());
  for (void* address : addresses) {
    const size_t index = endpoints.size();
    // A workspace would stage it, and what the first half wrote there would be lost to the second.
    const bool is_misaligned = is_on_device && index >= input_names_.size() &&
                               reinterpret_cast<std::uintptr_t>(address) % buffer_alignment != 0;
    if (plan->uses_endpoint[index] && schedule.bytes[index] > 0 &&
        (address == nullptr || is_misaligned)) {
      reject("address {} is null, or is an output's and no multiple of {}", index,
             buffer_alignment);
    }
    endpoints.push_back({address, schedule.bytes[index], is_on_device});
  }
  const std::lock_guard lock(mutex_);
  if (workspace_.has_fault()) {
    workspace_.synchronize();
  }
  workspace_.execute(plan, endpoints, Workspace::Ending::may_return, {});
}

void PausedEngine::synchronize() const {
  const std::lock_guard lock(mutex_);
  workspace_.synchronize();
}

}  // namespace tenon
