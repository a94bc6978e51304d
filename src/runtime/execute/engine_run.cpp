// One run of an Engine: its stages in turn, and where their values are.

#include <cstring>
#include <forward_list>

#include "base/memory/memory_budget.h"
#include "base/threads/interruption.h"
#include "ops/framework/computation.h"
#include "runtime/execute/engine.h"
#include "runtime/execute/profile_events.h"
#include "runtime/plan/planner.h"

namespace tenon {
namespace {

constexpr std::uint64_t runs_between_trims = 1024;

void append_to_key(PlanCache::Key& key, const Tensor& tensor, bool with_elements) {
  key.push_back(std::ssize(tensor.shape()));
  key.insert(key.end(), tensor.shape().begin(), tensor.shape().end());
  if (with_elements && tensor.size() > 0) {
    const size_t start = key.size();
    key.resize(start + ceil_div(static_cast<int64_t>(tensor.byte_size()), sizeof(int64_t)));
    std::memcpy(key.data() + start, tensor.data(), tensor.byte_size());
  }
}

Endpoint endpoint_of(const Tensor& tensor, bool is_on_device) {
  return {const_cast<void*>(tensor.data()), static_cast<int64_t>(tensor.byte_size()), is_on_device};
}

}  // namespace

class Engine::Run {
 public:
  Run(const Engine& engine, Runner& runner, std::span<const Datum* const> inputs,
      Placement* placement, const RunOptions& options)
      : engine_(engine),
        runner_(runner),
        inputs_(inputs),
        placement_(placement),
        options_(options) {
    runner_.slot_is_on_device.assign(inputs.size(), false);
    if (placement != nullptr) {
      runner_.slot_is_on_device = placement->input_is_on_device;
      runner_.input_ranges.clear();
      for (const Datum* input : inputs) {
        // A branch is not given the inputs that it does not read.
        const bool is_tensor = input != nullptr && input->kind() == Datum::Kind::tensor;
        runner_.input_ranges.push_back(is_tensor ? ByteRange(input->tensor()) : ByteRange());
      }
    }
  }

  ~Run() { runner_.workspace.abandon(); }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  std::vector<Datum> run(Sharing sharing) && {
    // The body of an endless loop may have no stage at all.
    Interruption::check();
    for (size_t stage = 0; stage < engine_.stages_.size(); ++stage) {
      if (stage > 0) {
        Interruption::check();
      }
      gather_inputs(stage);
      if (engine_.stages_[stage].runs_on_host) {
        run_on_host(stage);
      } else {
        run_planned(stage);
      }
      fetched_.clear();
      for (const size_t slot : engine_.states_[stage].spent_slots) {
        if (runner_.slot_is_on_device[slot]) {
          runner_.workspace.settle();
        }
        computed_[slot - inputs_.size()] = {};
      }
    }
    runner_.workspace.settle();
    runner_.outputs.end_run();
    std::vector<Datum> outputs;
    outputs.reserve(engine_.output_sources_.size());
    while (outputs.size() < engine_.output_sources_.size()) {
      outputs.push_back(take_output(outputs.size(), sharing));
    }
    return outputs;
  }

 private:
  const Datum& in_slot(size_t slot) const {
    return slot < inputs_.size() ? *inputs_[slot] : computed_[slot - inputs_.size()];
  }

  void add_result(Datum result, bool is_on_device = false) {
    computed_.push_back(std::move(result));
    runner_.slot_is_on_device.push_back(is_on_device);
  }

  /// What the host has to read is fetched from the device.
  void gather_inputs(size_t stage) {
    const Stage& described = engine_.stages_[stage];
    runner_.stage_inputs.clear();
    for (const size_t slot : engine_.states_[stage].input_slots) {
      const size_t index = runner_.stage_inputs.size();
      runner_.stage_inputs.push_back(&in_slot(slot));
      if (runner_.slot_is_on_device[slot] && described.reads_on_host(index)) {
        runner_.stage_inputs.back() =
            &fetched_.emplace_front(runner_.workspace.fetch(in_slot(slot).tensor()));
      }
    }
  }

  std::shared_ptr<const Plan> plan_for(size_t stage) {
    const std::vector<Stage::Input>& inputs = engine_.stages_[stage].inputs;
    runner_.key.clear();
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Tensor& tensor = runner_.stage_inputs[index]->tensor();
      if (inputs[index].decides_shapes && tensor.size() > max_tracked_elements) {
        // The key, the cache and the shape rule each copy it, which must fit the memory limit.
        reserve_wide_numbers(checked_multiply(tensor.size(), 3));
      }
      append_to_key(runner_.key, tensor, inputs[index].decides_shapes);
    }
    std::shared_ptr<const Plan> plan = engine_.states_[stage].plans.find(runner_.key);
    if (plan) {
      return plan;
    }
    std::vector<Fact> facts;
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Tensor& tensor = runner_.stage_inputs[index]->tensor();
      facts.push_back(inputs[index].decides_shapes ? Fact::of_constant(tensor)
                                                   : Fact::of_shape(tensor.type(), tensor.shape()));
    }
    plan = make_plan(engine_.stages_[stage], facts, engine_.weights_, *engine_.device_,
                     engine_.input_names_);
    engine_.states_[stage].plans.insert(runner_.key, plan);
    return plan;
  }

  /// True if writing the output there changes nothing that the run still has to read.
  bool can_write(const Tensor& memory, const Plan::Output& output, const StageState& state) const {
    const ByteRange range(memory);
    for (size_t slot = 0; slot < inputs_.size(); ++slot) {
      if (!range.overlaps(runner_.input_ranges[slot])) {
        continue;
      }
      const bool continues_input = output.starts_as &&
                                   state.input_slots[*output.starts_as] == slot &&
                                   memory.data() == inputs_[slot]->tensor().data();
      if (!continues_input || engine_.input_readers_[slot] != 1) {
        return false;
      }
    }
    return memory.shape() == output.shape;
  }

  /// Null unless the value is handed over to a caller who has said where it goes.
  Placement::Output* request_for(const StageOutput& role) const {
    return placement_ != nullptr && role.graph_output ? &placement_->outputs[*role.graph_output]
                                                      : nullptr;
  }

  /// True if it is on the device for the sake of later stages alone.
  bool is_kept_for_device(const StageOutput& role) const {
    const Placement::Output* request = request_for(role);
    return role.stays_on_device &&
           (!role.graph_output || (request != nullptr && !request->is_wanted));
  }

  /// Finds memory for one of a plan's outputs.
  Endpoint place(const Plan::Output& output, const StageState& state, size_t index) {
    const StageOutput& role = state.outputs[index];
    Placement::Output* request = request_for(role);
    const auto add_on_device = [&] {
      const Memory memory = engine_.device_->allocate(
          checked_multiply(element_count(output.shape), width_of(output.type)));
      add_result(Tensor::borrow(output.type, output.shape, memory.get(), memory), true);
    };
    if (output.constant) {
      add_result(output.constant->clone());
    } else if (request != nullptr && !request->is_wanted && !role.has_other_readers) {
      add_result(Tensor::borrow(output.type, output.shape, nullptr));
    } else if (request != nullptr && request->memory &&
               can_write(*request->memory, output, state)) {
      request->is_in_place = true;
      add_result(*request->memory, request->is_on_device);
    } else if (request != nullptr && !request->memory && request->is_on_device) {
      request->is_in_place = true;
      add_on_device();
    } else if (is_kept_for_device(role)) {
      add_on_device();
    } else {
      add_result(runner_.outputs.allocate(output.type, output.shape));
    }
    return endpoint_of(computed_.back().tensor(), runner_.slot_is_on_device.back());
  }

  /// The host waits for the device only where it needs to, and at the end.
  Workspace::Ending ending_of(size_t stage) const {
    if (stage + 1 < engine_.stages_.size()) {
      return Workspace::Ending::continues;
    }
    const bool may_return = placement_ != nullptr && !placement_->waits;
    return may_return ? Workspace::Ending::may_return : Workspace::Ending::waits;
  }

  void run_planned(size_t stage) {
    const StageState& state = engine_.states_[stage];
    const std::shared_ptr<const Plan> plan = plan_for(stage);
    std::vector<Endpoint>& endpoints = runner_.endpoints;
    endpoints.clear();
    for (const size_t slot : state.input_slots) {
      endpoints.push_back(endpoint_of(in_slot(slot).tensor(), runner_.slot_is_on_device[slot]));
    }
    const size_t first_result = computed_.size();
    for (size_t index = 0; index < plan->outputs.size(); ++index) {
      endpoints.push_back(place(plan->outputs[index], state, index));
    }
    runner_.workspace.execute(plan, plan->segments[0], endpoints, ending_of(stage), options_);

    for (Datum& result : std::span(computed_).subspan(first_result)) {
      // Steps move strings as plain bits, so the text still belongs to an input or a constant.
      if (result.tensor().type() == ElementType::string && result.tensor().data() != nullptr) {
        result = result.clone();
      }
    }
  }

  void run_on_host(size_t stage) {
    const Stage& host = engine_.stages_[stage];
    const Node& node = *host.members[0].node;
    std::vector<Datum> constants(node.inputs.size());
    std::vector<const Datum*> inputs(node.inputs.size());
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Value* input = node.inputs[index];
      if (input != nullptr && input->is_constant()) {
        constants[index] = input->fact.constant.value();
        inputs[index] = &constants[index];
      } else if (input != nullptr) {
        inputs[index] = runner_.stage_inputs[engine_.states_[stage].node_inputs[index]];
      }
    }
    Computation computation{node, inputs, engine_.threads_};
    computation.kernels = engine_.host_kernels_;
    std::optional<Placement> inner;
    computation.subgraph_runner = [&](size_t index, std::span<const Datum* const> fed) {
      // A subgraph has a queue of its own.
      runner_.workspace.settle();
      if (host.is_branch() && !engine_.device_->shares_host_memory()) {
        inner = placement_of_branch(stage, fed);
      }
      return engine_.states_[stage].children[index]->run(fed, Sharing::allowed,
                                                         inner ? &*inner : nullptr, options_);
    };
    std::vector<Datum> outputs;
    try {
      outputs = options_.profile == nullptr ? compute(std::move(computation))
                                            : compute_timed(std::move(computation));
    } catch (const Error& error) {
      fail(error.code(), "{}: {}", node.origin.description(), error.what());
    }
    for (size_t index = 0; index < host.outputs.size(); ++index) {
      const size_t position = position_of(*host.outputs[index]);
      const bool is_on_device = inner && inner->outputs[position].is_in_place;
      Placement::Output* request = request_for(engine_.states_[stage].outputs[index]);
      if (is_on_device && request != nullptr) {
        request->is_in_place = !request->memory;
      }
      add_result(std::move(outputs[position]), is_on_device);
    }
  }

  std::vector<Datum> compute_timed(Computation computation) const {
    ProfileEvent event = start_event(computation);
    std::vector<Datum> outputs = compute(std::move(computation));
    add_outputs(event, outputs);
    options_.profile->add(std::move(event));
    return outputs;
  }

  /// A branch reads its inputs where they are, and leaves on the device what is needed there.
  Placement placement_of_branch(size_t stage, std::span<const Datum* const> fed) const {
    const Stage& host = engine_.stages_[stage];
    const StageState& state = engine_.states_[stage];
    const Node& node = *host.members[0].node;
    Placement placement{{}, std::vector<Placement::Output>(node.outputs.size())};
    std::vector<const Datum*> on_device;
    for (const size_t slot : state.input_slots) {
      if (runner_.slot_is_on_device[slot]) {
        on_device.push_back(&in_slot(slot));
      }
    }
    std::ranges::sort(on_device);
    for (const Datum* input : fed) {
      placement.input_is_on_device.push_back(std::ranges::binary_search(on_device, input));
    }
    for (size_t index = 0; index < host.outputs.size(); ++index) {
      const Placement::Output* request = request_for(state.outputs[index]);
      placement.outputs[position_of(*host.outputs[index])] = {
          true, (request != nullptr && request->is_on_device) ||
                    is_kept_for_device(state.outputs[index])};
    }
    return placement;
  }

  Datum take_output(size_t index, Sharing sharing) {
    const auto& [slot, is_fresh] = engine_.output_sources_[index];
    if (placement_ != nullptr && !placement_->outputs[index].is_wanted) {
      return {};
    }
    if (is_fresh) {
      return std::move(computed_[*slot - inputs_.size()]);
    }
    if (slot && runner_.slot_is_on_device[*slot]) {
      return runner_.workspace.fetch(in_slot(*slot).tensor());
    }
    const Datum datum =
        slot ? in_slot(*slot) : engine_.graph_.outputs()[index]->fact.constant.value();
    return sharing == Sharing::allowed ? datum : datum.clone();
  }

  const Engine& engine_;
  Runner& runner_;
  std::span<const Datum* const> inputs_;
  Placement* placement_;
  const RunOptions& options_;
  std::vector<Datum> computed_;
  std::forward_list<Datum> fetched_;
};

std::vector<Datum> Engine::run(std::span<const Datum* const> inputs, Placement* placement,
                               const RunOptions& options) const {
  if (options.profile == nullptr) {
    return run(inputs, Sharing::forbidden, placement, options);
  }
  const auto start = ProfileEvent::Clock::now();
  std::vector<Datum> outputs = run(inputs, Sharing::forbidden, placement, options);
  options.profile->add({ProfileEvent::Kind::run, start});
  return outputs;
}

std::vector<Datum> Engine::run(std::span<const Datum* const> inputs, Sharing sharing,
                               Placement* placement, const RunOptions& options) const {
  std::unique_ptr<Runner> runner = take_runner();
  // A run that throws takes its runner with it, arena and all.
  std::vector<Datum> outputs = Run(*this, *runner, inputs, placement, options).run(sharing);
  give_back(std::move(runner));
  return outputs;
}

std::unique_ptr<Engine::Runner> Engine::take_runner() const {
  if (const std::lock_guard lock(mutex_); !idle_runners_.empty()) {
    std::unique_ptr<Runner> runner = std::move(idle_runners_.back());
    idle_runners_.pop_back();
    return runner;
  }
  return std::make_unique<Runner>(*device_);
}

/// Now and then it also frees the arenas that a burst of callers or one large request has left.
void Engine::give_back(std::unique_ptr<Runner> runner) const {
  std::unique_lock lock(mutex_);
  idle_runners_.push_back(std::move(runner));
  if (++runs_ % runs_between_trims != 0 || !device_->shares_host_memory()) {
    return;
  }
  std::vector<std::unique_ptr<Runner>> idle = std::exchange(idle_runners_, {});
  lock.unlock();
  for (const std::unique_ptr<Runner>& each : idle) {
    each->workspace.trim();
  }
  lock.lock();
  std::ranges::move(idle, std::back_inserter(idle_runners_));
}

void Engine::synchronize() const {
  const std::lock_guard lock(mutex_);
  for (const std::unique_ptr<Runner>& runner : idle_runners_) {
    runner->workspace.synchronize();
  }
}

}  // namespace tenon
