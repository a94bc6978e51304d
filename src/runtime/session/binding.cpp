#include "base/error.h"
#include "base/text/text.h"
#include "runtime/session/arguments.h"
#include "runtime/session/session_state.h"

namespace tenon {

void Binding::require_usable(const std::string& name, Location location) const {
  const Location own = session_.state_->location;
  if (location.device != DeviceKind::cpu && location != own) {
    fail(ErrorCode::invalid_argument, "{} is bound to GPU {}, but the session runs on {}",
         in_quotes(name), location.device_id,
         own.device == DeviceKind::cpu ? "the CPU" : fmt::format("GPU {}", own.device_id));
  }
}

void Binding::bind_input(const std::string& name, const DeviceTensor& tensor) {
  require_usable(name, tensor.location());
  const auto is_among = [&](const std::vector<ValueInfo>& infos) {
    return std::ranges::find(infos, name, &ValueInfo::name) != infos.end();
  };
  if (!is_among(session_.inputs()) && !is_among(session_.optional_inputs())) {
    fail(ErrorCode::invalid_argument, "the model has no input {}", in_quotes(name));
  }
  inputs_[name] = tensor.elements_;
  input_locations_[name] = tensor.location();
}

void Binding::bind_output(const std::string& name, const DeviceTensor& tensor) {
  add_output(name, tensor.location(), tensor);
}

void Binding::bind_output(const std::string& name, Location location) {
  add_output(name, location, std::nullopt);
}

void Binding::add_output(const std::string& name, Location location,
                         std::optional<DeviceTensor> memory) {
  require_usable(name, location);
  const size_t position =
      output_positions(session_.state_->model, session_.state_->output_index, {name})[0];
  const ValueInfo& info = session_.outputs()[position];
  if (!info.wrapping.is_plain() || info.type == ElementType::string) {
    fail(ErrorCode::not_implemented, "output {} is {}, and only tensors of numbers can be bound",
         in_quotes(name), info.description());
  }
  if (memory && memory->type() != info.type) {
    fail(ErrorCode::invalid_argument, "output {} is {}, but is bound to {}", in_quotes(name),
         info.description(), memory->elements_.description());
  }
  const auto bound = std::ranges::find(outputs_, position, &Output::position);
  (bound == outputs_.end() ? outputs_.emplace_back() : *bound) = {position, location,
                                                                  std::move(memory)};
}

void Binding::clear_inputs() {
  inputs_.clear();
  input_locations_.clear();
}

void Binding::clear_outputs() {
  outputs_.clear();
  results_.clear();
}

void Binding::run(const RunOptions& options) {
  launch(true, options);
}

void Binding::start(const RunOptions& options) {
  launch(false, options);
}

void Binding::synchronize() const {
  session_.state_->engine->synchronize();
}

void Binding::launch(bool waits, const RunOptions& options) {
  if (outputs_.empty()) {
    fail(ErrorCode::invalid_argument, "no output is bound");
  }
  Placement placement{{}, std::vector<Placement::Output>(session_.outputs().size()), waits};
  for (const auto* infos : {&session_.inputs(), &session_.optional_inputs()}) {
    for (const ValueInfo& info : *infos) {
      const auto found = input_locations_.find(info.name);
      placement.input_is_on_device.push_back(found != input_locations_.end() &&
                                             found->second.device != DeviceKind::cpu);
    }
  }
  std::vector<ByteRange> ranges;
  ranges.reserve(outputs_.size());
  for (const Output& output : outputs_) {
    Placement::Output& placed = placement.outputs[output.position];
    placed = {true, output.location.device != DeviceKind::cpu};
    if (!output.memory) {
      continue;
    }
    const ByteRange range(output.memory->elements_);
    for (const ByteRange& other : ranges) {
      if (range.overlaps(other)) {
        fail(ErrorCode::invalid_argument, "output {} is bound to the memory of another output",
             in_quotes(session_.outputs()[output.position].name));
      }
    }
    ranges.push_back(range);
    placed.memory = output.memory->elements_;
  }

  const std::vector<Datum> data = session_.state_->run(inputs_, options, &placement);
  // Every shape is checked first, so that a failed run has written as little as it could.
  for (const Output& output : outputs_) {
    const Tensor& result = data[output.position].tensor();
    if (output.memory && output.memory->shape() != result.shape()) {
      fail(ErrorCode::invalid_argument, "output {} is {}, but is bound to {}",
           in_quotes(session_.outputs()[output.position].name), result.description(),
           output.memory->elements_.description());
    }
  }
  results_.clear();
  for (const Output& output : outputs_) {
    const Tensor& result = data[output.position].tensor();
    const bool needs_copy = output.memory || output.location.device != DeviceKind::cpu;
    if (placement.outputs[output.position].is_in_place || !needs_copy) {
      results_.push_back(DeviceTensor(result, output.location));
      continue;
    }
    results_.push_back(output.memory
                           ? *output.memory
                           : DeviceTensor(result.type(), result.shape(), output.location));
    results_.back().copy_from(result);
  }
}

}  // namespace tenon
