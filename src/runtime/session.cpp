// The public face of the runtime: names, and checks on what the caller passes.

#include "tenon/session.h"

#include <new>

#include "base/error.h"
#include "base/text.h"
#include "onnx/import.h"
#include "ops/operator.h"
#include "passes/optimize.h"
#include "runtime/devices.h"
#include "runtime/engine.h"

namespace tenon {
namespace {

std::vector<std::string> names_of(const std::vector<ValueInfo>& infos) {
  std::vector<std::string> names;
  names.reserve(infos.size());
  for (const ValueInfo& info : infos) {
    names.push_back(info.name);
  }
  return names;
}

std::string list_of(const std::vector<ValueInfo>& infos) {
  std::vector<std::string> entries;
  entries.reserve(infos.size());
  for (const ValueInfo& info : infos) {
    entries.push_back(in_quotes(info.name) + " " + info.description());
  }
  return entries.empty() ? "nothing" : join(entries, ", ");
}

bool has_name(const std::vector<ValueInfo>& infos, const std::string& name) {
  return std::ranges::find(infos, name, &ValueInfo::name) != infos.end();
}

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
      axis = {inferred.value(), ""};
    } else if (!axis.size && axis.name.empty() && inferred.to_string() != "?") {
      axis.name = inferred.to_string();
    }
  }
}

/// What is wrong with a tensor as this input, or "".
std::string fault_of(const ValueInfo& info, const Tensor& tensor) {
  if (tensor.type() != info.type) {
    return fmt::format("Convert it to {}.", name_of(info.type));
  }
  if (tensor.data() == nullptr && tensor.size() > 0) {
    return "It has no memory.";
  }
  if (!info.shape) {
    return std::ssize(tensor.shape()) > max_rank ? "It has too many axes." : "";
  }
  if (info.shape->size() != tensor.shape().size()) {
    const bool lacks_one = info.shape->size() == tensor.shape().size() + 1;
    return fmt::format("It must have {} axes{}", info.shape->size(),
                       lacks_one ? "; is the batch axis missing?" : ".");
  }
  for (size_t axis = 0; axis < info.shape->size(); ++axis) {
    const std::optional<int64_t> size = (*info.shape)[axis].size;
    if (size && *size != tensor.shape()[axis]) {
      return fmt::format("Axis {} must be {}.", axis, *size);
    }
  }
  return "";
}

/// The tensor for this input, checked; null if there is none.
const Tensor* find_input(const NamedTensors& given, const ValueInfo& info) {
  const auto found = given.find(info.name);
  if (found == given.end()) {
    return nullptr;
  }
  if (const std::string fault = fault_of(info, found->second); !fault.empty()) {
    fail(ErrorCode::invalid_argument, "input {} is {}, but the model takes {}. {}",
         in_quotes(info.name), found->second.description(), info.description(), fault);
  }
  return &found->second;
}

std::string describe_inputs(const NamedTensors& given) {
  std::vector<std::string> entries;
  for (const auto& [name, tensor] : given) {
    entries.push_back(in_quotes(name) + " " + tensor.description());
  }
  return entries.empty() ? "" : "\nThe inputs were " + join(entries, ", ") + ".";
}

/// Keeps the promise of one exception type.
template <typename Work>
auto reporting_lack_of_memory(Work work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "out of memory");
  } catch (const std::length_error&) {
    fail(ErrorCode::out_of_memory, "out of memory");
  }
}

}  // namespace

std::string ValueInfo::description() const {
  if (!shape) {
    return fmt::format("{}[...]", name_of(type));
  }
  std::vector<std::string> axes;
  for (const Axis& axis : *shape) {
    const std::string free_name = axis.name.empty() ? "?" : axis.name;
    axes.push_back(axis.size ? std::to_string(*axis.size) : free_name);
  }
  return fmt::format("{}[{}]", name_of(type), join(axes, ","));
}

struct Session::State {
  /// Its graph has moved into the engine.
  onnx::Model model;
  std::unique_ptr<Engine> engine;

  static std::shared_ptr<const State> load(FunctionRef<onnx::Model()> read,
                                           const SessionOptions& options) {
    return reporting_lack_of_memory([&] {
      // The device comes first: there is no point in reading a large file for a GPU that is not
      // there.
      std::unique_ptr<Device> device = open_device(options);
      const auto state = std::make_shared<State>(State{read(), nullptr});
      onnx::Model& model = state->model;
      if (options.optimize) {
        optimize(model.graph);
      }
      for (size_t index = 0; index < model.outputs.size(); ++index) {
        complete_shape(model.outputs[index], model.graph.outputs()[index]->fact);
      }
      for (const Node& node : model.graph.nodes()) {
        ++model.info.run_operators[std::string(node.op->name)];
      }
      std::vector<std::string> names = names_of(model.inputs);
      std::ranges::move(names_of(model.optional_inputs), std::back_inserter(names));
      state->engine = std::make_unique<Engine>(std::move(model.graph), std::move(device),
                                               thread_count(options), std::move(names));
      return state;
    });
  }

  /// The tensors for the graph's inputs, in their order.
  std::vector<const Tensor*> arrange(const NamedTensors& given) const {
    std::vector<const Tensor*> tensors;
    tensors.reserve(model.inputs.size() + model.optional_inputs.size());
    for (const ValueInfo& info : model.inputs) {
      tensors.push_back(find_input(given, info));
    }
    const auto missing = static_cast<size_t>(std::ranges::count(tensors, nullptr));
    size_t recognized = tensors.size() - missing;
    for (size_t index = 0; index < model.optional_inputs.size(); ++index) {
      const Tensor* tensor = find_input(given, model.optional_inputs[index]);
      recognized += tensor != nullptr ? 1 : 0;
      tensors.push_back(tensor != nullptr ? tensor : &model.defaults[index]);
    }
    if (missing > 0 || recognized < given.size()) {
      reject_names(given);
    }
    return tensors;
  }

  [[noreturn]] void reject_names(const NamedTensors& given) const {
    std::vector<std::string> faults;
    for (const auto& [name, tensor] : given) {
      if (!has_name(model.inputs, name) && !has_name(model.optional_inputs, name)) {
        faults.push_back("the model has no input " + in_quotes(name));
      }
    }
    for (const ValueInfo& info : model.inputs) {
      if (!given.contains(info.name)) {
        faults.push_back("input " + in_quotes(info.name) + " is missing");
      }
    }
    fail(ErrorCode::invalid_argument, "{}. It takes {}.", join(faults, "; "),
         list_of(model.inputs));
  }
};

Session::Session(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Session::Session(const std::filesystem::path& model, const SessionOptions& options)
    : Session(State::load([&] { return onnx::read_model(model); }, options)) {}

Session Session::from_bytes(std::span<const std::byte> model, const SessionOptions& options) {
  const std::string_view bytes(reinterpret_cast<const char*>(model.data()), model.size());
  return Session(State::load([&] { return onnx::read_model_from_bytes(bytes); }, options));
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
  const std::vector<const Tensor*> tensors = state_->arrange(inputs);
  std::vector<Datum> data;
  std::vector<const Datum*> arguments;
  data.reserve(tensors.size());
  arguments.reserve(tensors.size());
  for (const Tensor* tensor : tensors) {
    arguments.push_back(&data.emplace_back(*tensor));
  }
  try {
    std::vector<Tensor> outputs;
    for (const Datum& output :
         reporting_lack_of_memory([&] { return state_->engine->run(arguments); })) {
      outputs.push_back(output.tensor());
    }
    return outputs;
  } catch (const Error& error) {
    fail(error.code(), "{}{}", error.what(), describe_inputs(inputs));
  }
}

std::vector<Tensor> Session::run(const NamedTensors& inputs,
                                 const std::vector<std::string>& output_names) const {
  std::vector<size_t> positions;
  for (const std::string& name : output_names) {
    const auto found = std::ranges::find(outputs(), name, &ValueInfo::name);
    if (found == outputs().end()) {
      fail(ErrorCode::invalid_argument, "the model has no output {}. It gives {}.", in_quotes(name),
           list_of(outputs()));
    }
    positions.push_back(found - outputs().begin());
  }
  const std::vector<Tensor> all = run(inputs);
  std::vector<Tensor> chosen;
  chosen.reserve(positions.size());
  for (const size_t position : positions) {
    chosen.push_back(all[position]);
  }
  return chosen;
}

}  // namespace tenon
