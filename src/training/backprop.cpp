#include "tenon/backprop.h"

#include "base/error.h"
#include "base/memory/lack_of_memory.h"
#include "onnx/import.h"
#include "ops/autodiff/differentiate.h"
#include "passes/training/training.h"
#include "runtime/execute/engine.h"
#include "runtime/session/conditions.h"
#include "runtime/session/devices.h"

namespace tenon {
namespace {

std::vector<Value*> pick(const std::vector<Value*>& values, std::span<const size_t> positions,
                         std::string_view kind) {
  std::vector<Value*> picked;
  for (const size_t position : positions) {
    if (position >= values.size() || !is_float(values[position]->fact.type)) {
      fail(ErrorCode::invalid_argument, "the model has no {} {} that holds floats", kind, position);
    }
    picked.push_back(values[position]);
  }
  return picked;
}

}  // namespace

struct Backprop::State {
  std::unique_ptr<Engine> engine;
  std::vector<bool> has_gradient;
  size_t output_count = 0;
  /// Positions among the outputs.
  std::vector<size_t> seeded;
  Conditions conditions;
};

struct Backprop::Passes::State {
  std::shared_ptr<const Backprop::State> backprop;
  std::shared_ptr<const Plan> plan;
};

Backprop::Backprop(std::span<const std::byte> model, std::span<const size_t> trained,
                   std::span<const size_t> seeded, const SessionOptions& options) try {
  const Conditions conditions(options);
  const auto scope = conditions.for_load();
  std::unique_ptr<Device> device = open_device(options);
  onnx::Model read = onnx::read_model_from_bytes(
      {reinterpret_cast<const char*>(model.data()), model.size()}, options);
  Graph& graph = read.graph;
  prepare_for_differentiation(graph, device->capabilities());

  const auto state = std::make_shared<State>(
      State{nullptr, {}, graph.outputs().size(), {seeded.begin(), seeded.end()}, conditions});
  std::vector<std::string> names;
  for (const std::vector<ValueInfo>* inputs : {&read.inputs, &read.optional_inputs}) {
    std::ranges::transform(*inputs, std::back_inserter(names), &ValueInfo::name);
  }
  const std::vector<Value*> sources = pick(graph.inputs(), trained, "input");
  std::vector<Seed> seeds;
  for (Value* output : pick(graph.outputs(), seeded, "output")) {
    names.push_back("the gradient of " + read.outputs[seeded[seeds.size()]].name);
    seeds.push_back({output, graph.add_input({output->fact.type, output->fact.shape})});
  }
  for (Value* gradient : differentiate(graph, seeds, sources)) {
    state->has_gradient.push_back(gradient != nullptr);
    if (gradient != nullptr) {
      graph.add_output(gradient);
    }
  }
  optimize_differentiated(graph, device->capabilities());
  state->engine = std::make_unique<Engine>(std::move(graph), std::move(device),
                                           std::array{state->output_count}, std::move(names));
  state_ = state;
} catch (...) {
  rethrow_lack_of_memory_as_error();
}

const std::vector<bool>& Backprop::has_gradient() const {
  return state_->has_gradient;
}

Backprop::Passes Backprop::plan(std::span<const Shape> shapes) const try {
  const auto scope = state_->conditions.for_load();
  Passes passes(
      std::make_shared<Passes::State>(Passes::State{state_, state_->engine->plan(shapes)}));
  const std::vector<Shape> outputs = passes.output_shapes();
  const std::span<const Shape> seeds = shapes.last(state_->seeded.size());
  for (size_t index = 0; index < seeds.size(); ++index) {
    if (const Shape& output = outputs[state_->seeded[index]]; output != seeds[index]) {
      fail(ErrorCode::invalid_argument, "output {} has the shape {}, and its gradient {}",
           state_->seeded[index], to_string(output), to_string(seeds[index]));
    }
  }
  return passes;
} catch (...) {
  rethrow_lack_of_memory_as_error();
}

void Backprop::synchronize() const {
  state_->engine->synchronize();
}

std::vector<Shape> Backprop::Passes::output_shapes() const {
  std::vector<Shape> shapes(state_->backprop->output_count);
  for (size_t index = 0; index < shapes.size(); ++index) {
    shapes[index] = state_->plan->outputs[index].shape;
  }
  return shapes;
}

int64_t Backprop::Passes::tape_bytes() const {
  return state_->plan->endpoint_bytes.back();
}

std::vector<bool> Backprop::Passes::used_by_backward() const {
  return state_->plan->segments[1].uses_endpoint;
}

void Backprop::Passes::forward(std::span<void* const> addresses) const {
  const auto scope = state_->backprop->conditions.for_run();
  state_->backprop->engine->run_segment(state_->plan, 0, addresses);
}

void Backprop::Passes::backward(std::span<void* const> addresses) const {
  const auto scope = state_->backprop->conditions.for_run();
  state_->backprop->engine->run_segment(state_->plan, 1, addresses);
}

}  // namespace tenon
