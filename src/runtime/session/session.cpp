// The public face of the runtime: loading a model, and running it by name.

#include "tenon/session.h"

#include <array>
#include <memory_resource>

#include "base/error.h"
#include "base/memory/lack_of_memory.h"
#include "base/text/text.h"
#include "ops/framework/containers.h"
#include "ops/framework/subgraph.h"
#include "ops/random/generator.h"
#include "runtime/session/arguments.h"
#include "runtime/session/devices.h"
#include "runtime/session/rewriting.h"
#include "runtime/session/session_state.h"

namespace tenon {
namespace {

constexpr auto loose_scalars = onnx::Scalars::any_shape_where_free;

/// Adds what inference knows to the shape that the file declares for an output.
void complete_shape(ValueInfo& info, const Fact& fact) {
  if (!fact.shape) {
    return;
  }
  if (!info.shape || info.shape->size() != fact.shape->size()) {
    info.shape.emplace(fact.shape->size());
  }
  for (size_t index = 0; index < fact.shape->size(); ++index) {
    const Dim& inferred = (*fact.shape)[index];
    Axis& axis = (*info.shape)[index];
    if (inferred.is_constant()) {
      axis = {inferred.value(), "", axis.denotation};
    } else if (!axis.size && axis.name.empty() && inferred.to_string() != "?") {
      axis.name = inferred.to_string();
    }
  }
}

void count_operators(const Graph& graph, std::map<std::string, int64_t>& counts) {
  for (const Node& node : graph.nodes()) {
    ++counts[std::string(node.op->name)];
    for (const std::shared_ptr<Subgraph>& subgraph : subgraphs_of(node.attributes)) {
      if (!subgraph->fault) {
        count_operators(subgraph->graph, counts);
      }
    }
  }
}

void check_custom_operators(const std::vector<CustomOperator>& operators) {
  std::set<std::pair<std::string, std::string>> seen;
  for (const CustomOperator& op : operators) {
    if (op.name.empty() || !(op.compute || op.specialize)) {
      fail(ErrorCode::invalid_argument, "a custom operator needs a name and a function");
    }
    if (!seen.emplace(op.domain == "ai.onnx" ? "" : op.domain, op.name).second) {
      fail(ErrorCode::invalid_argument, "the custom operator {} is registered twice",
           in_quotes(op.name));
    }
  }
}

template <typename Named>
std::string describe_inputs(const Named& given) {
  std::vector<std::string> entries;
  entries.reserve(given.size());
  for (const auto& [name, value] : given) {
    entries.push_back(in_quotes(name) + " " + value.description());
  }
  return entries.empty() ? "" : "\nThe inputs were " + join(entries, ", ") + ".";
}

const Tensor& as_tensor(const Datum& output, const ValueInfo& info) {
  if (output.kind() != Datum::Kind::tensor) {
    fail(ErrorCode::invalid_argument, "output {} is {}, which only run_data() can return",
         in_quotes(info.name), output.description());
  }
  return output.tensor();
}

}  // namespace

void set_random_seed(std::int64_t seed) {
  Generator::seed_all(seed);
}

std::string ValueInfo::description() const {
  const std::string element(name_of(type));
  // A map's values are single numbers, whatever the file declares.
  if (wrapping.key_type != ElementType::undefined) {
    return describe_wrapped(wrapping, element);
  }
  std::vector<std::string> axes;
  for (const Axis& axis : shape.value_or(std::vector<Axis>())) {
    const std::string free_name = axis.name.empty() ? "?" : axis.name;
    axes.push_back(axis.size ? std::to_string(*axis.size) : free_name);
  }
  return describe_wrapped(wrapping,
                          fmt::format("{}[{}]", element, shape ? join(axes, ",") : "..."));
}

std::shared_ptr<const Session::State> Session::State::load(FunctionRef<onnx::Model()> read,
                                                           const SessionOptions& options) {
  check_custom_operators(options.custom_operators);
  const Conditions conditions(options);
  const auto scope = conditions.for_load();
  return reporting_lack_of_memory([&] {
    // The device comes first: there is no point in reading a large file for a GPU that is not
    // there.
    const std::shared_ptr<Device> device = open_device(options);
    const auto state = std::make_shared<State>(
        State{read(), nullptr, {options.device, options.device_id}, conditions});
    onnx::Model& model = state->model;
    rewrite_model(model, options, device->capabilities());
    for (size_t index = 0; index < model.outputs.size(); ++index) {
      complete_shape(model.outputs[index], model.graph.outputs()[index]->fact);
    }
    state->output_index = NameIndex(model.outputs);
    count_operators(model.graph, model.info.run_operators);
    LoadedWeights loaded;
    // A pool of GPU memory counts only its own blocks against its limit.
    if (device->shares_host_memory() || !options.gpu_mem_limit) {
      loaded.sharing.emplace(state->location);
    }
    state->engine = std::make_unique<Engine>(std::move(model.graph), device, thread_count(options),
                                             input_names_of(model), loaded);
    if (loaded.sharing && loaded.sharing->has_found_any()) {
      device->free_kept_memory();
    }
    return state;
  });
}

template <typename Named>
std::vector<Datum> Session::State::run(const Named& inputs, const RunOptions& options,
                                       Placement* placement) const {
  const auto scope = conditions.for_run(options);
  const std::vector<Datum> data = arrange_inputs(model, inputs);
  // Most models have few inputs, and a small one's run would feel the heap.
  std::array<std::byte, 256> capacity;
  std::pmr::monotonic_buffer_resource memory(capacity.data(), capacity.size());
  std::pmr::vector<const Datum*> arguments(&memory);
  arguments.reserve(data.size());
  for (const Datum& datum : data) {
    arguments.push_back(&datum);
  }
  try {
    return reporting_lack_of_memory([&] { return engine->run(arguments, placement, options); });
  } catch (const Error& error) {
    fail(error.code(), "{}{}", error.what(), describe_inputs(inputs));
  }
}

template std::vector<Datum> Session::State::run(const NamedTensors&, const RunOptions&,
                                                Placement*) const;

Session::Session(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Session::Session(const std::filesystem::path& model, const SessionOptions& options)
    : Session(
          State::load([&] { return onnx::read_model(model, options, loose_scalars); }, options)) {}

Session Session::from_bytes(std::span<const std::byte> model, const SessionOptions& options) {
  const std::string_view bytes(reinterpret_cast<const char*>(model.data()), model.size());
  return Session(State::load(
      [&] { return onnx::read_model_from_bytes(bytes, options, loose_scalars); }, options));
}

const std::vector<ValueInfo>& Session::inputs() const {
  return state_->model.inputs;
}

const std::vector<ValueInfo>& Session::optional_inputs() const {
  return state_->model.optional_inputs;
}

const std::vector<ValueInfo>& Session::outputs() const {
  return state_->model.outputs;
}

const ModelInfo& Session::info() const {
  return state_->model.info;
}

std::vector<Tensor> Session::run(const NamedTensors& inputs) const {
  std::vector<Tensor> tensors;
  tensors.reserve(outputs().size());
  for (const Datum& output : state_->run(inputs)) {
    tensors.push_back(as_tensor(output, outputs()[tensors.size()]));
  }
  return tensors;
}

std::vector<Tensor> Session::run(const NamedTensors& inputs,
                                 const std::vector<std::string>& output_names,
                                 const RunOptions& options) const {
  const std::vector<size_t> positions =
      output_positions(state_->model, state_->output_index, output_names);
  const std::vector<Datum> all = state_->run(inputs, options);
  std::vector<Tensor> chosen;
  chosen.reserve(positions.size());
  for (const size_t position : positions) {
    chosen.push_back(as_tensor(all[position], outputs()[position]));
  }
  return chosen;
}

std::vector<Datum> Session::run_data(const NamedData& inputs) const {
  return state_->run(inputs);
}

std::vector<Datum> Session::run_all(const NamedData& inputs, const RunOptions& options) const {
  return state_->run(inputs, options);
}

std::vector<Datum> Session::run_data(const NamedData& inputs,
                                     const std::vector<std::string>& output_names,
                                     const RunOptions& options) const {
  const std::vector<size_t> positions =
      output_positions(state_->model, state_->output_index, output_names);
  const std::vector<Datum> all = state_->run(inputs, options);
  std::vector<Datum> chosen;
  chosen.reserve(positions.size());
  for (const size_t position : positions) {
    chosen.push_back(all[position]);
  }
  return chosen;
}

}  // namespace tenon
