#include "tenon/trainer.h"

#include "base/error.h"
#include "base/memory/lack_of_memory.h"
#include "base/text/number_text.h"
#include "base/text/text.h"
#include "formats/safetensors.h"
#include "onnx/writer.h"
#include "runtime/execute/engine.h"
#include "runtime/session/arguments.h"
#include "runtime/session/conditions.h"
#include "runtime/session/devices.h"
#include "tenon/binding.h"
#include "training/optimizers.h"
#include "training/step_graph.h"

namespace tenon {
namespace {

constexpr const char* checkpoint_format = "tenon-trainer";
constexpr int64_t checkpoint_version = 1;
constexpr size_t most_plans = 32;

/// Enough to tell that a file has been written to.
using FileStamp = std::pair<std::uintmax_t, std::filesystem::file_time_type>;

FileStamp stamp_of(const std::filesystem::path& path) {
  std::error_code ignored;
  return {std::filesystem::file_size(path, ignored),
          std::filesystem::last_write_time(path, ignored)};
}

template <typename Number>
Number number_in(const Safetensors& checkpoint, const std::string& key) {
  const auto found = checkpoint.metadata.find(key);
  const std::string text = found == checkpoint.metadata.end() ? "" : found->second;
  Number number{};
  const auto [end, error] = read_number(text, number);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail(ErrorCode::damaged_file, "its {} is {}", key, in_quotes(text));
  }
  return number;
}

double& rate_of(Optimizer& optimizer) {
  return std::visit([](auto& kind) -> double& { return kind.learning_rate; }, optimizer);
}

Tensor zeros_like(const Tensor& like) {
  Tensor zeros(like.type(), like.shape());
  std::fill_n(static_cast<std::byte*>(zeros.data()), zeros.byte_size(), std::byte());
  return zeros;
}

}  // namespace

struct Trainer::State {
  State(const std::filesystem::path& file, const TrainerOptions& options);

  DeviceTensor upload(const Tensor& tensor) const {
    DeviceTensor copy(tensor.type(), tensor.shape(), location);
    copy.copy_from(tensor);
    return copy;
  }
  /// Sets `tensors[position]`. On the GPU its memory stays while its shape does, for the replays.
  void feed(size_t position, const Tensor& tensor);
  const std::shared_ptr<const Plan>& plan();
  void require_fit(const Safetensors& checkpoint) const;

  std::filesystem::path path;
  FileStamp stamp;
  Location location;
  Optimizer optimizer;
  std::uint64_t seed;
  Conditions conditions;
  int64_t steps = 0;

  /// It has the inputs that a step is given, and nothing else.
  onnx::Model signature;
  size_t model_input_count = 0;
  /// The seed's place among the step graph's inputs. The target comes before it, and the factors
  /// after.
  size_t seed_position = 0;
  /// The step graph's inputs and then its outputs.
  std::vector<DeviceTensor> tensors;
  size_t input_count = 0;
  DeviceTensor tape{ElementType::uint8, {0}, {}};
  std::vector<std::string> weight_names;
  /// The weights and the optimiser's states, by their names in a checkpoint.
  std::map<std::string, DeviceTensor> kept;

  std::unique_ptr<Engine> engine;
  std::map<std::vector<Shape>, std::shared_ptr<const Plan>> plans;
};

Trainer::State::State(const std::filesystem::path& file, const TrainerOptions& options)
    : path(std::filesystem::absolute(file)),
      stamp(stamp_of(file)),
      location{options.session.device, options.session.device_id},
      optimizer(options.optimizer),
      seed(options.seed),
      conditions(options.session) {
  const auto scope = conditions.for_load();
  check_optimizer(optimizer);
  if (options.session.precision != Precision::as_stored || !options.session.initializers.empty()) {
    fail(ErrorCode::not_implemented,
         "a Trainer takes neither the precision option nor initializers");
  }
  std::unique_ptr<Device> device = open_device(options.session);
  StepGraph step = make_step_graph(file, options, device->capabilities());
  onnx::Model& model = step.model;
  signature.inputs = model.inputs;
  model_input_count = model.inputs.size();
  if (step.target) {
    signature.inputs.push_back(*step.target);
  }

  const DeviceTensor unset = tape;
  tensors.assign(model_input_count, unset);
  for (const Tensor& value : model.defaults) {
    tensors.push_back(upload(value));
  }
  seed_position = tensors.size() + (step.target ? 1 : 0);
  tensors.resize(seed_position + 2, unset);
  std::vector<DeviceTensor> early = {{ElementType::float64, {}, location}};
  std::vector<DeviceTensor> late;
  for (const size_t index : step.weights) {
    const std::string& name = weight_names.emplace_back(model.optional_inputs[index].name);
    const Tensor& like = model.defaults[index];
    late.push_back(kept.emplace(name, tensors[model_input_count + index]).first->second);
    tensors.push_back(early.emplace_back(like.type(), like.shape(), location));
    for (const std::string& state : state_names(optimizer)) {
      tensors.push_back(late.emplace_back(upload(zeros_like(like))));
      kept.emplace(fmt::format("optimizer.{}.{}", state, name), tensors.back());
    }
  }
  input_count = tensors.size();
  tensors.insert(tensors.end(), early.begin(), early.end());
  tensors.insert(tensors.end(), late.begin(), late.end());

  std::vector<std::string> names;
  for (const std::vector<ValueInfo>* inputs : {&model.inputs, &model.optional_inputs}) {
    std::ranges::transform(*inputs, std::back_inserter(names), &ValueInfo::name);
  }
  names.resize(input_count, options.target);
  engine = std::make_unique<Engine>(std::move(model.graph), std::move(device),
                                    std::array{early.size()}, std::move(names));
}

void Trainer::State::feed(size_t position, const Tensor& tensor) {
  DeviceTensor& held = tensors[position];
  if (held.location() == location && held.type() == tensor.type() &&
      held.shape() == tensor.shape()) {
    held.copy_from(tensor);
  } else {
    held = upload(tensor);
  }
}

const std::shared_ptr<const Plan>& Trainer::State::plan() {
  std::vector<Shape> shapes(input_count);
  std::ranges::transform(std::span(tensors).first(input_count), shapes.begin(),
                         &DeviceTensor::shape);
  if (!plans.contains(shapes)) {
    if (plans.size() == most_plans) {
      plans.clear();
    }
    plans.emplace(shapes, engine->plan(shapes));
  }
  return plans.at(shapes);
}

void Trainer::State::require_fit(const Safetensors& checkpoint) const {
  const auto format = checkpoint.metadata.find("format");
  if (format == checkpoint.metadata.end() || format->second != checkpoint_format) {
    fail(ErrorCode::damaged_file, "it is no checkpoint of a Trainer");
  }
  if (const auto version = number_in<int64_t>(checkpoint, "format_version");
      version != checkpoint_version) {
    fail(ErrorCode::not_implemented, "its format has version {}, and this Tenon reads {}", version,
         checkpoint_version);
  }
  for (const auto& [name, tensor] : kept) {
    const auto found = checkpoint.tensors.find(name);
    if (found == checkpoint.tensors.end() || found->second.type() != tensor.type() ||
        found->second.shape() != tensor.shape()) {
      fail(ErrorCode::invalid_argument,
           "it lacks {} as {}{}, so it is of another model or optimiser", in_quotes(name),
           name_of(tensor.type()), to_string(tensor.shape()));
    }
  }
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (!kept.contains(name)) {
      fail(ErrorCode::invalid_argument, "it has {}, so it is of another model or optimiser",
           in_quotes(name));
    }
  }
}

Trainer::Trainer(const std::filesystem::path& model, const TrainerOptions& options)
    : state_(reporting_lack_of_memory([&] { return std::make_unique<State>(model, options); })) {}

Trainer::~Trainer() = default;
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;

const std::vector<ValueInfo>& Trainer::inputs() const {
  return state_->signature.inputs;
}

double Trainer::step(const NamedTensors& inputs) try {
  State& state = *state_;
  // The trainer keeps the batch and the tape.
  const auto keeping = state.conditions.for_load();
  const std::vector<Datum> given = arrange_inputs(state.signature, inputs);
  for (size_t index = 0; index < state.model_input_count; ++index) {
    state.feed(index, given[index].tensor());
  }
  if (given.size() > state.model_input_count) {
    Tensor target = given.back().tensor();
    state.feed(state.seed_position - 1,
               Tensor::borrow(target.type(), {target.size()}, target.data()));
  }
  const std::uint64_t seed = state.seed * 0x9e3779b97f4a7c15 + state.steps;
  state.feed(state.seed_position, Tensor::from<int64_t>({}, {static_cast<int64_t>(seed)}));
  state.feed(state.seed_position + 1, step_factors(state.optimizer, state.steps + 1));

  const std::shared_ptr<const Plan>& plan = state.plan();
  if (plan->endpoint_bytes.back() > state.tape.shape()[0]) {
    // The old one goes first, so that the two never add up.
    state.tape = {ElementType::uint8, {0}, {}};
    state.tape = {ElementType::uint8, {plan->endpoint_bytes.back()}, state.location};
  }
  std::vector<void*> addresses(state.tensors.size() + 1, state.tape.data());
  std::ranges::transform(state.tensors, addresses.begin(), &DeviceTensor::data);
  // What the first segment finds wrong is thrown before the second changes a weight.
  for (const size_t segment : {0, 1}) {
    const auto running = state.conditions.for_run();
    state.engine->run_segment(plan, segment, addresses);
    state.engine->synchronize();
  }
  ++state.steps;
  return state.tensors[state.input_count].to_host().values<double>()[0];
} catch (...) {
  rethrow_lack_of_memory_as_error();
}

int64_t Trainer::step_count() const {
  return state_->steps;
}

double Trainer::learning_rate() const {
  return rate_of(state_->optimizer);
}

void Trainer::set_learning_rate(double rate) {
  Optimizer changed = state_->optimizer;
  rate_of(changed) = rate;
  check_optimizer(changed);
  state_->optimizer = changed;
}

NamedTensors Trainer::weights() const {
  NamedTensors weights;
  for (const std::string& name : state_->weight_names) {
    weights[name] = state_->kept.at(name).to_host();
  }
  return weights;
}

void Trainer::save_checkpoint(const std::filesystem::path& path) const {
  Safetensors checkpoint;
  checkpoint.metadata = {{"format", checkpoint_format},
                         {"format_version", std::to_string(checkpoint_version)},
                         {"step", std::to_string(state_->steps)},
                         {"seed", std::to_string(state_->seed)},
                         {"learning_rate", fmt::format("{}", learning_rate())}};
  for (const auto& [name, tensor] : state_->kept) {
    checkpoint.tensors[name] = tensor.to_host();
  }
  write_safetensors(path, checkpoint);
}

void Trainer::load_checkpoint(const std::filesystem::path& path) {
  try {
    const Safetensors checkpoint = reporting_lack_of_memory([&] { return read_safetensors(path); });
    state_->require_fit(checkpoint);
    const auto steps = number_in<std::uint32_t>(checkpoint, "step");
    const auto seed = number_in<std::uint64_t>(checkpoint, "seed");
    set_learning_rate(number_in<double>(checkpoint, "learning_rate"));
    state_->steps = steps;
    state_->seed = seed;
    for (const auto& [name, tensor] : state_->kept) {
      tensor.copy_from(checkpoint.tensors.at(name));
    }
  } catch (const Error& error) {
    fail(error.code(), "cannot load the checkpoint {}: {}", in_quotes(path.string()), error.what());
  }
}

void Trainer::export_model(const std::filesystem::path& path) try {
  if (stamp_of(state_->path) != state_->stamp) {
    fail(ErrorCode::failure,
         "cannot export: {} has changed since it was loaded. A checkpoint still has the weights.",
         in_quotes(state_->path.string()));
  }
  onnx::Document document(state_->path);
  for (const std::string& name : state_->weight_names) {
    const DeviceTensor& weight = state_->kept.at(name);
    document.weights.at(name) = onnx::Weight::computed(weight.type(), weight.shape(),
                                                       [weight] { return weight.to_host(); });
  }
  onnx::write_document(document, path);
  state_->stamp = stamp_of(state_->path);
} catch (...) {
  rethrow_lack_of_memory_as_error();
}

}  // namespace tenon
