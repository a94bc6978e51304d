// I/O binding: the arguments of a run, kept for many.

#include "ort/session.h"
#include "ort/slot.h"

namespace tenon::ort {
namespace {

struct IoBinding {
  LoadedModel model;
  std::vector<NamedValue> inputs{};
  std::vector<Request> outputs{};
  /// Of the last run, unless an output was bound since.
  std::vector<Value> results{};
};

/// Takes the place of an entry of the same name, if there is one.
template <typename Entry>
void put(std::vector<Entry>& entries, Entry entry) {
  const auto found = std::ranges::find(entries, entry.name, &Entry::name);
  (found == entries.end() ? entries.emplace_back() : *found) = std::move(entry);
}

void bind_output(IoBinding& binding, Request request) {
  put(binding.outputs, std::move(request));
  binding.results.clear();
}

void bind_to_value(IoBinding& binding, std::string_view name, const Value& value) {
  bind_output(binding,
              {std::string(name), {}, value.is_tensor() ? std::optional(value) : std::nullopt});
}

void run_bound(const LoadedModel& model, const CallOptions* options, IoBinding& binding) {
  binding.results = run(model, options, binding.inputs, binding.outputs);
}

size_t list_names(const IoBinding& binding, Allocator& allocator, char*& text, size_t*& lengths) {
  const size_t count = binding.outputs.size();
  lengths = static_cast<size_t*>(allocate(allocator, count * sizeof(size_t)));
  std::string joined;
  for (size_t index = 0; index < count; ++index) {
    joined += binding.outputs[index].name;
    lengths[index] = binding.outputs[index].name.size();
  }
  text = count == 0 ? nullptr : allocate_text(allocator, joined);
  return count;
}

size_t list_values(const IoBinding& binding, Allocator& allocator, Value**& values) {
  const size_t count = binding.outputs.size();
  values = static_cast<Value**>(allocate(allocator, count * sizeof(Value*)));
  const Value nothing{.wrapping = {.is_optional = true}};
  for (size_t index = 0; index < count; ++index) {
    values[index] =
        new Value(binding.results.empty() ? binding.outputs[index].memory.value_or(nothing)
                                          : binding.results[index]);
  }
  return count;
}

void clear_outputs(IoBinding* binding) {
  binding->outputs.clear();
  binding->results.clear();
}

}  // namespace

Slots binding_slots() {
  return {
      checked("CreateIoBinding", [](const LoadedModel& model) { return owned(IoBinding{model}); }),
      releases<IoBinding>("ReleaseIoBinding"),
      checked("BindInput",
              [](IoBinding& binding, std::string_view name, const Value& value) {
                put(binding.inputs, {std::string(name), value});
              }),
      checked<bind_to_value>("BindOutput"),
      checked("BindOutputToDevice",
              [](IoBinding& binding, std::string_view name, const MemoryInfo& memory) {
                bind_output(binding, {std::string(name), memory.usable().location});
              }),
      plain(
          "ClearBoundInputs", +[](IoBinding* binding) { binding->inputs.clear(); }),
      plain("ClearBoundOutputs", clear_outputs),
      checked<run_bound>("RunWithBinding"),
      checked<list_names>("GetBoundOutputNames"),
      checked<list_values>("GetBoundOutputValues"),
      checked("SynchronizeBoundInputs",
              [](IoBinding& binding) { synchronize_device(binding.model.location); }),
      checked("SynchronizeBoundOutputs",
              [](IoBinding& binding) { Binding(binding.model.session).synchronize(); }),
  };
}

}  // namespace tenon::ort
