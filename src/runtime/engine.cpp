#include "runtime/engine.h"

#include <cstring>
#include <unordered_map>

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

Engine::Engine(Graph graph, std::unique_ptr<Device> device, std::vector<std::string> input_names)
    : graph_(std::move(graph)),
      device_(std::move(device)),
      input_names_(std::move(input_names)),
      stages_(split_into_stages(graph_)),
      weights_(graph_, stages_, *device_),
      states_(stages_.size()) {
  assign_slots();
  if (device_->compiles_kernels()) {
    compile_kernels();
  }
}

void Engine::assign_slots() {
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
    }
  }
  for (const Value* output : graph_.outputs()) {
    output_slots_.emplace_back();
    if (const auto found = slots.find(output); found != slots.end()) {
      output_slots_.back() = found->second;
      last_reader.erase(found->second);
    }
  }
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
    append_to_key(runner.key, *runner.stage_inputs[index], inputs[index].decides_shapes);
  }
  std::shared_ptr<const Plan> plan = states_[stage].plans.find(runner.key);
  if (plan) {
    return plan;
  }
  std::vector<Fact> facts;
  for (size_t index = 0; index < inputs.size(); ++index) {
    const Tensor& tensor = *runner.stage_inputs[index];
    facts.push_back(inputs[index].decides_shapes ? Fact::of_constant(tensor)
                                                 : Fact::of_shape(tensor.type(), tensor.shape()));
  }
  plan = make_plan(stages_[stage], facts, weights_, *device_, input_names_);
  states_[stage].plans.insert(runner.key, plan);
  return plan;
}

std::vector<Tensor> Engine::run_stages(std::span<const Tensor* const> inputs,
                                       Runner& runner) const {
  std::vector<Tensor> computed;
  const auto in_slot = [&](size_t slot) {
    return slot < inputs.size() ? inputs[slot] : &computed[slot - inputs.size()];
  };
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    runner.stage_inputs.clear();
    std::ranges::transform(states_[stage].input_slots, std::back_inserter(runner.stage_inputs),
                           in_slot);
    const std::shared_ptr<const Plan> plan = plan_for(stage, runner);
    std::ranges::move(runner.workspace.execute(*plan, runner.stage_inputs),
                      std::back_inserter(computed));
    for (const size_t slot : states_[stage].spent_slots) {
      computed[slot - inputs.size()] = {};
    }
  }

  // No output shares memory with an input, a constant or another output.
  std::vector<Tensor> outputs;
  outputs.reserve(output_slots_.size());
  for (auto slot = output_slots_.begin(); slot != output_slots_.end(); ++slot) {
    const std::optional<size_t> number = *slot;
    if (!number) {
      outputs.push_back(graph_.outputs()[outputs.size()]->fact.constant.value().clone());
    } else if (*number < inputs.size() ||
               std::find(slot + 1, output_slots_.end(), number) != output_slots_.end()) {
      outputs.push_back(in_slot(*number)->clone());
    } else {
      outputs.push_back(std::move(computed[*number - inputs.size()]));
    }
  }
  return outputs;
}

std::vector<Tensor> Engine::run(std::span<const Tensor* const> inputs) const {
  std::unique_ptr<Runner> runner;
  if (const std::lock_guard lock(mutex_); !idle_runners_.empty()) {
    runner = std::move(idle_runners_.back());
    idle_runners_.pop_back();
  }
  if (!runner) {
    runner = std::make_unique<Runner>(Runner{Workspace(*device_)});
  }
  // A run that throws takes its runner with it, arena and all.
  std::vector<Tensor> outputs = run_stages(inputs, *runner);
  const std::lock_guard lock(mutex_);
  idle_runners_.push_back(std::move(runner));
  return outputs;
}

}  // namespace tenon
