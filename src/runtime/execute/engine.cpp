// Loading a graph onto a device. engine_run.cpp runs it.

#include "runtime/execute/engine.h"

#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "cpu/device/cpu_device.h"
#include "ops/framework/subgraph.h"
#include "ops/operator.h"
#include "passes/simplify/loop_bodies.h"
#include "runtime/plan/lowering_cache.h"
#include "runtime/plan/planner.h"
#include "tenon/error.h"

namespace tenon {
namespace {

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
      host_kernels_(&cpu::host_kernels(chosen_isa())),
      input_names_(std::move(input_names)),
      stages_(split_into_stages(graph_)),
      weights_(graph_, stages_, *device_, loaded),
      states_(stages_.size()) {
  for (Stage& stage : stages_) {
    sort_into_kinds(stage, weights_);
  }
  load_subgraphs(loaded);
  assign_slots();
  note_node_inputs();
  note_readers();
  if (!device_->shares_host_memory()) {
    note_device_readers();
  }
  if (device_->capabilities().compiles_kernels) {
    compile_kernels();
  }
}

void Engine::load_subgraphs(LoadedWeights& loaded) {
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    const Node& node = *stages_[stage].members[0].node;
    for (const auto& subgraph : subgraphs_of(node.attributes)) {
      if (!subgraph->fault) {
        steady_rounds(node, *subgraph, device_->capabilities());
      }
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
  if (!is_operator(node, "If")) {
    return node.op->compute == nullptr;
  }
  const size_t index = position_of(value);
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

void Engine::note_node_inputs() {
  std::vector<size_t> listed_at(graph_.value_count());
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    const Stage& host = stages_[stage];
    if (!host.runs_on_host) {
      continue;
    }
    for (size_t index = 0; index < host.inputs.size(); ++index) {
      listed_at[host.inputs[index].value->id] = index;
    }
    for (const Value* input : host.members[0].node->inputs) {
      states_[stage].node_inputs.push_back(input == nullptr ? 0 : listed_at[input->id]);
    }
  }
}

void Engine::note_readers() {
  // By slot: the nodes' inputs and the graph's outputs that need its elements.
  std::vector<int> readers(graph_.inputs().size());
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    std::unordered_map<const Value*, size_t> slots;
    for (size_t index = 0; index < stages_[stage].inputs.size(); ++index) {
      slots[stages_[stage].inputs[index].value] = states_[stage].input_slots[index];
    }
    for (const Stage::Member& member : stages_[stage].members) {
      for (const Value* input : member.node->inputs) {
        if (const auto found = slots.find(input); found != slots.end()) {
          // Measuring a value takes no elements, and leaves its endpoint unused.
          readers[found->second] += member.node->op->reads_only_shapes ? 0 : 1;
        }
      }
    }
    readers.resize(readers.size() + stages_[stage].outputs.size());
  }
  std::unordered_map<size_t, size_t> fresh_outputs;
  for (size_t index = 0; index < output_sources_.size(); ++index) {
    if (const auto& [slot, is_fresh] = output_sources_[index]; slot && is_fresh) {
      fresh_outputs[*slot] = index;
    } else if (slot) {
      ++readers[*slot];
    }
  }

  size_t slot = graph_.inputs().size();
  input_readers_.assign(readers.begin(), readers.begin() + static_cast<std::ptrdiff_t>(slot));
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    for (size_t index = 0; index < stages_[stage].outputs.size(); ++index, ++slot) {
      const auto found = fresh_outputs.find(slot);
      states_[stage].outputs.push_back(
          {found == fresh_outputs.end() ? std::nullopt : std::optional(found->second),
           readers[slot] > 0});
    }
  }
}

void Engine::note_device_readers() {
  std::unordered_set<const Value*> read_on_device;
  for (const Stage& stage : stages_) {
    for (size_t index = 0; index < stage.inputs.size(); ++index) {
      if (!stage.reads_on_host(index)) {
        read_on_device.insert(stage.inputs[index].value);
      }
    }
  }
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    for (size_t index = 0; index < stages_[stage].outputs.size(); ++index) {
      const Value* value = stages_[stage].outputs[index];
      states_[stage].outputs[index].stays_on_device =
          read_on_device.contains(value) && can_stay_on_device(value->fact);
    }
  }
}

/// Kernels take sizes as arguments, so planning any one set of sizes compiles almost all that runs
/// will need. Small sizes are tried too: planning itself computes small tensors, and a copy along
/// axes of size 1 falls away, so other steps meet.
void Engine::compile_kernels() const {
  const auto can_plan = [&](const Stage& stage, int64_t size) {
    try {
      if (const std::optional<std::vector<Fact>> inputs = sample_inputs(stage, size)) {
        make_plan(stage, *inputs, weights_, *device_, input_names_);
      }
      return true;
    } catch (const Error& error) {
      // Made-up sizes may not suit the model. If none does, its first run compiles instead.
      if (error.code() != ErrorCode::invalid_argument &&
          error.code() != ErrorCode::not_implemented) {
        throw;
      }
      return false;
    }
  };
  for (const Stage& stage : stages_) {
    for (const int64_t size :
         {2 * max_tracked_elements, max_tracked_elements, 4 * max_tracked_elements}) {
      if (can_plan(stage, size)) {
        break;
      }
    }
    const auto is_fixed = [](const Stage::Input& input) {
      return input.value->fact.fixed_shape().has_value();
    };
    if (!std::ranges::all_of(stage.inputs, is_fixed)) {
      can_plan(stage, 8);
      can_plan(stage, 1);
    }
  }
  device_->load_kernels();
}

}  // namespace tenon
