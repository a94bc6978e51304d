#include "runtime/engine.h"

#include <cstring>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "ops/core/computation.h"
#include "ops/core/subgraph.h"
#include "ops/operator.h"
#include "runtime/planner.h"
#include "tenon/error.h"

namespace tenon {
namespace {

void append_to_key(PlanCache::Key& key, const Tensor& tensor, bool with_elements) {
  key.push_back(std::ssize(tensor.shape()));
  key.insert(key.end(), tensor.shape().begin(), tensor.shape().end());
  if (with_elements && tensor.size() > 0) {
    const size_t start = key.size();
    key.resize(start + ceil_div(static_cast<int64_t>(tensor.byte_size()), sizeof(int64_t)));
    std::memcpy(key.data() + start, tensor.data(), tensor.byte_size());
  }
}

/// The stage's inputs with `size` for every free axis; nothing if more than sizes is unknown.
std::optional<std::vector<Fact>> sample_inputs(const Stage& stage, int64_t size) {
  if (stage.runs_on_host) {
    return std::nullopt;
  }
  std::vector<Fact> facts;
  for (const auto& [value, decides_shapes] : stage.inputs) {
    if (decides_shapes || !value->fact.shape) {
      return std::nullopt;
    }
    Shape shape;
    for (const Dim& dim : *value->fact.shape) {
      shape.push_back(dim.is_constant() ? dim.value() : size);
    }
    facts.push_back(Fact::of_shape(value->fact.type, shape));
  }
  return facts;
}

}  // namespace

Engine::Engine(Graph graph, std::shared_ptr<Device> device, int threads,
               std::vector<std::string> input_names, LoadedWeights& loaded)
    : graph_(std::move(graph)),
      device_(std::move(device)),
      threads_(threads),
      input_names_(std::move(input_names)),
      stages_(split_into_stages(graph_)),
      weights_(graph_, stages_, *device_, loaded),
      states_(stages_.size()) {
  load_subgraphs(loaded);
  assign_slots();
  if (device_->compiles_kernels()) {
    compile_kernels();
  }
}

void Engine::load_subgraphs(LoadedWeights& loaded) {
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    for (const auto& subgraph : subgraphs_of(stages_[stage].members[0].node->attributes)) {
      Graph graph = std::move(subgraph->graph);
      std::unique_ptr<Engine>& child = states_[stage].children.emplace_back();
      if (!subgraph->fault) {
        child = std::make_unique<Engine>(std::move(graph), device_, threads_, subgraph->input_names,
                                         loaded);
      }
    }
  }
}

/// True if a plan makes the value in memory of its own, here or in every branch of an If.
bool Engine::is_fresh(const Value& value, size_t stage) const {
  const Node& node = *value.producer;
  if (node.op->name != "If") {
    return node.op->compute == nullptr;
  }
  const size_t index = std::ranges::find(node.outputs, &value) - node.outputs.begin();
  return std::ranges::all_of(states_[stage].children, [&](const std::unique_ptr<Engine>& branch) {
    return branch == nullptr || branch->output_sources_[index].is_fresh;
  });
}

void Engine::assign_slots() {
  std::unordered_set<const Value*> fresh;
  std::unordered_map<const Value*, size_t> slots;
  std::unordered_map<size_t, size_t> last_reader;
  for (const Value* input : graph_.inputs()) {
    slots.emplace(input, slots.size());
  }
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    for (const Stage::Input& input : stages_[stage].inputs) {
      states_[stage].input_slots.push_back(slots.at(input.value));
      last_reader[slots.at(input.value)] = stage;
    }
    for (const Value* output : stages_[stage].outputs) {
      slots.emplace(output, slots.size());
      if (is_fresh(*output, stage)) {
        fresh.insert(output);
      }
    }
  }
  for (const Value* output : std::views::reverse(graph_.outputs())) {
    OutputSource& source = output_sources_.emplace_back();
    if (const auto found = slots.find(output); found != slots.end()) {
      source = {found->second, fresh.erase(output) > 0};
      last_reader.erase(found->second);
    }
  }
  std::ranges::reverse(output_sources_);
  for (const auto& [slot, stage] : last_reader) {
    if (slot >= graph_.inputs().size()) {
      states_[stage].spent_slots.push_back(slot);
    }
  }
}

/// Kernels take sizes as arguments, so planning any one set of sizes compiles all that runs will
/// need.
void Engine::compile_kernels() const {
  for (const Stage& stage : stages_) {
    for (const int64_t size : {64, 256, 8, 1}) {
      const std::optional<std::vector<Fact>> inputs = sample_inputs(stage, size);
      try {
        if (inputs) {
          make_plan(stage, *inputs, weights_, *device_, input_names_);
        }
        break;
      } catch (const Error& error) {
        // Made-up sizes may not suit the model. If none does, its first run compiles instead.
        if (error.code() != ErrorCode::invalid_argument) {
          throw;
        }
      }
    }
  }
}

std::shared_ptr<const Plan> Engine::plan_for(size_t stage, Runner& runner) const {
  const std::vector<Stage::Input>& inputs = stages_[stage].inputs;
  runner.key.clear();
  for (size_t index = 0; index < inputs.size(); ++index) {
    append_to_key(runner.key, *runner.stage_tensors[index], inputs[index].decides_shapes);
  }
  std::shared_ptr<const Plan> plan = states_[stage].plans.find(runner.key);
  if (plan) {
    return plan;
  }
  std::vector<Fact> facts;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& tensor = *runner.stage_tensors[index];
    facts.push_back(inputs[index].decides_shapes ? Fact::of_constant(tensor)
                                                 : Fact::of_shape(tensor.type(), tensor.shape()));
  }
  plan = make_plan(stages_[stage], facts, weights_, *device_, input_names_);
  states_[stage].plans.insert(runner.key, plan);
  return plan;
}

void Engine::run_planned(size_t stage, Runner& runner, std::vector<Datum>& results) const {
  runner.stage_tensors.clear();
  for (const Datum* input : runner.stage_inputs) {
    runner.stage_tensors.push_back(&input->tensor());
  }
  const std::shared_ptr<const Plan> plan = plan_for(stage, runner);
  std::ranges::move(runner.workspace.execute(*plan, runner.stage_tensors),
                    std::back_inserter(results));
}

void Engine::run_on_host(size_t stage, const Runner& runner, std::vector<Datum>& results) const {
  const Stage& host = stages_[stage];
  const Node& node = *host.members[0].node;
  std::vector<Datum> constants(node.inputs.size());
  std::vector<const Datum*> inputs(node.inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Value* input = node.inputs[index];
    if (input != nullptr && input->is_constant()) {
      constants[index] = input->fact.constant.value();
      inputs[index] = &constants[index];
    } else if (input != nullptr) {
      const auto listed = std::ranges::find(host.inputs, input, &Stage::Input::value);
      inputs[index] = runner.stage_inputs[listed - host.inputs.begin()];
    }
  }
  Computation computation{node, inputs, threads_};
  computation.subgraph_runner = [this, stage](size_t index, std::span<const Datum* const> fed) {
    return states_[stage].children[index]->run(fed, Sharing::allowed);
  };
  std::vector<Datum> outputs;
  try {
    outputs = compute(std::move(computation));
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", node.origin.description(), error.what());
  }
  for (const Value* output : host.outputs) {
    results.push_back(
        std::move(outputs[std::ranges::find(node.outputs, output) - node.outputs.begin()]));
  }
}

std::vector<Datum> Engine::run_stages(std::span<const Datum* const> inputs, Runner& runner,
                                      Sharing sharing) const {
  std::vector<Datum> computed;
  const auto in_slot = [&](size_t slot) {
    return slot < inputs.size() ? inputs[slot] : &computed[slot - inputs.size()];
  };
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    runner.stage_inputs.clear();
    std::ranges::transform(states_[stage].input_slots, std::back_inserter(runner.stage_inputs),
                           in_slot);
    if (stages_[stage].runs_on_host) {
      run_on_host(stage, runner, computed);
    } else {
      run_planned(stage, runner, computed);
    }
    for (const size_t slot : states_[stage].spent_slots) {
      computed[slot - inputs.size()] = {};
    }
  }

  const auto hand_on = [&](const Datum& datum) {
    return sharing == Sharing::allowed ? datum : datum.clone();
  };
  std::vector<Datum> outputs;
  outputs.reserve(output_sources_.size());
  for (const auto& [slot, is_fresh] : output_sources_) {
    if (!slot) {
      outputs.push_back(hand_on(graph_.outputs()[outputs.size()]->fact.constant.value()));
    } else if (is_fresh) {
      outputs.push_back(std::move(computed[*slot - inputs.size()]));
    } else {
      outputs.push_back(hand_on(*in_slot(*slot)));
    }
  }
  return outputs;
}

std::vector<Datum> Engine::run(std::span<const Datum* const> inputs) const {
  return run(inputs, Sharing::forbidden);
}

std::vector<Datum> Engine::run(std::span<const Datum* const> inputs, Sharing sharing) const {
  std::unique_ptr<Runner> runner;
  if (const std::lock_guard lock(mutex_); !idle_runners_.empty()) {
    runner = std::move(idle_runners_.back());
    idle_runners_.pop_back();
  }
  if (!runner) {
    runner = std::make_unique<Runner>(Runner{Workspace(*device_)});
  }
  // A run that throws takes its runner with it, arena and all.
  std::vector<Datum> outputs = run_stages(inputs, *runner, sharing);
  const std::lock_guard lock(mutex_);
  idle_runners_.push_back(std::move(runner));
  return outputs;
}

}  // namespace tenon
