// An Engine whose caller runs each segment by itself, on memory of its own.

#include "base/text/text.h"
#include "ops/framework/expectations.h"
#include "runtime/execute/engine.h"
#include "runtime/plan/lowering_cache.h"
#include "runtime/plan/planner.h"

namespace tenon {

Engine::Engine(Graph graph, std::shared_ptr<Device> device, std::span<const size_t> output_counts,
               std::vector<std::string> input_names, LoadedWeights loaded)
    : graph_(std::move(graph)),
      device_(std::move(device)),
      input_names_(std::move(input_names)),
      stages_(cut_into_segments(graph_, output_counts, input_names_)),
      weights_(graph_, stages_, *device_, loaded) {
  sort_into_kinds(stages_[0], weights_);
  // Making a queue waits for the device, which a first run may not be allowed to.
  idle_runners_.push_back(std::make_unique<Runner>(*device_));
}

std::shared_ptr<const Plan> Engine::plan(std::span<const Shape> input_shapes) const {
  if (input_shapes.size() != input_names_.size()) {
    reject("it takes {} inputs, and is given {}", input_names_.size(), input_shapes.size());
  }
  std::vector<Fact> facts;
  for (const Value* input : graph_.inputs()) {
    const size_t index = facts.size();
    facts.push_back(Fact::of_shape(input->fact.type, input_shapes[index]));
    if (input->fact.shape && !may_be_equal(*input->fact.shape, facts.back().shape.value())) {
      reject("input {} must be {}, and is {}", in_quotes(input_names_[index]),
             input->fact.description(), facts.back().description());
    }
  }
  std::shared_ptr<const Plan> plan = make_plan(stages_[0], facts, weights_, *device_, input_names_);
  device_->load_kernels();
  return plan;
}

void Engine::run_segment(const std::shared_ptr<const Plan>& plan, size_t segment,
                         std::span<void* const> buffers) const {
  if (buffers.size() != plan->endpoint_bytes.size()) {
    reject("it takes {} addresses, and is given {}", plan->endpoint_bytes.size(), buffers.size());
  }
  const Plan::Segment& steps = plan->segments.at(segment);
  std::vector<Endpoint> endpoints;
  endpoints.reserve(buffers.size());
  for (void* buffer : buffers) {
    const size_t index = endpoints.size();
    const int64_t bytes = plan->endpoint_bytes[index];
    // A workspace would stage it, and what one segment wrote there would be lost to the next.
    const bool is_misaligned = index >= input_names_.size() && !device_->can_use_in_place(buffer);
    if (steps.uses_endpoint[index] && bytes > 0 && (buffer == nullptr || is_misaligned)) {
      reject("address {} is null, or is an output's and no multiple of {}", index,
             buffer_alignment);
    }
    endpoints.push_back({buffer, bytes, !device_->shares_host_memory()});
  }
  std::unique_ptr<Runner> runner = take_runner();
  try {
    if (runner->workspace.has_fault()) {
      runner->workspace.synchronize();
    }
    runner->workspace.execute(plan, steps, endpoints, Workspace::Ending::may_return, {});
  } catch (...) {
    // Its arena holds next to nothing, and its recordings are worth keeping.
    give_back(std::move(runner));
    throw;
  }
  give_back(std::move(runner));
}

}  // namespace tenon
