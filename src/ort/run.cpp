// Running a model, now or in the background.

#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "base/os/processor.h"
#include "base/text/text.h"
#include "base/threads/fork.h"
#include "ort/session.h"
#include "ort/slot.h"

namespace tenon::ort {
namespace {

/// Null for an unknown name, which the session reports.
const ValueInfo* find_output(const Session& session, const std::string& name) {
  const auto found = std::ranges::find(session.outputs(), name, &ValueInfo::name);
  return found == session.outputs().end() ? nullptr : &*found;
}

/// A Binding spares the copies of what is on the GPU or in the caller's memory, but takes only
/// tensors of numbers.
bool is_worth_binding(const Session& session, std::span<const NamedValue> inputs,
                      std::span<const Request> outputs) {
  bool saves_a_copy = false;
  for (const auto& [name, value] : inputs) {
    if (!value.is_bindable()) {
      return false;
    }
    saves_a_copy = saves_a_copy || !value.is_on_host();
  }
  for (const auto& [name, location, memory] : outputs) {
    const ValueInfo* info = find_output(session, name);
    if (info == nullptr || !Value{info->wrapping, info->type}.is_bindable() ||
        (memory && !memory->is_bindable()) ||
        std::ranges::count(outputs, name, &Request::name) > 1) {
      return false;
    }
    saves_a_copy = saves_a_copy || memory || location.device != DeviceKind::cpu;
  }
  return saves_a_copy;
}

std::vector<Value> run_bound(const Session& session, const RunOptions& options, bool waits,
                             std::span<const NamedValue> inputs, std::span<const Request> outputs) {
  Binding binding(session);
  for (const auto& [name, value] : inputs) {
    binding.bind_input(name, device_tensor_of(value));
  }
  for (const auto& [name, location, memory] : outputs) {
    if (memory) {
      binding.bind_output(name, device_tensor_of(*memory));
    } else {
      binding.bind_output(name, location);
    }
  }
  if (waits) {
    binding.run(options);
  } else {
    binding.start(options);
  }
  std::vector<Value> results;
  results.reserve(outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index) {
    results.push_back(outputs[index].memory ? *outputs[index].memory
                                            : value_of(binding.outputs()[index]));
  }
  return results;
}

Value deliver(Value result, const Request& request) {
  const bool moves = request.location.device != DeviceKind::cpu && result.is_tensor() &&
                     result.type != ElementType::string;
  if (!request.memory && !moves) {
    return result;
  }
  Value target = request.memory
                     ? *request.memory
                     : allocate_tensor(result.type, result.shape, allocator_at(request.location));
  try {
    copy_elements(result, target);
  } catch (const Error& error) {
    fail(error.code(), "output {}: {}", in_quotes(request.name), error.what());
  }
  return target;
}

std::vector<Value> run_on_copies(const Session& session, const RunOptions& options,
                                 std::span<const NamedValue> inputs,
                                 std::span<const Request> outputs) {
  NamedData data;
  for (const auto& [name, value] : inputs) {
    data.insert_or_assign(name, datum_of(value));
  }
  std::vector<std::string> names;
  names.reserve(outputs.size());
  for (const Request& request : outputs) {
    names.push_back(request.name);
  }
  std::vector<Value> results;
  results.reserve(outputs.size());
  for (const Datum& datum : session.run_data(data, names, options)) {
    const Request& request = outputs[results.size()];
    const ValueInfo& info = *find_output(session, request.name);
    results.push_back(deliver(value_of(datum, info.type, info.wrapping), request));
  }
  return results;
}

/// One call's arguments, apart from the caller's arrays.
struct Call {
  std::vector<NamedValue> inputs;
  std::vector<Request> requests;
  /// The caller's array. A null entry gets a new value.
  std::span<Value*> results;

  Call(const char* const* input_names, const Value* const* values, size_t input_count,
       const char* const* output_names, size_t output_count, Value** outputs)
      : results(listed(outputs, output_count)) {
    inputs.reserve(input_count);
    for (size_t index = 0; index < input_count; ++index) {
      inputs.push_back({&required(listed(input_names, input_count)[index]),
                        required(listed(values, input_count)[index])});
    }
    requests.reserve(output_count);
    for (size_t index = 0; index < output_count; ++index) {
      requests.push_back({&required(listed(output_names, output_count)[index])});
      if (results[index] != nullptr && results[index]->is_tensor()) {
        requests.back().memory = *results[index];
      }
    }
  }

  void run_on(const LoadedModel& model, const CallOptions* options) const {
    std::vector<Value> values = run(model, options, inputs, requests);
    for (size_t index = 0; index < values.size(); ++index) {
      if (results[index] == nullptr) {
        results[index] = new Value(std::move(values[index]));
      } else if (!requests[index].memory) {
        *results[index] = std::move(values[index]);
      }
    }
  }
};

/// Runs jobs in their order, on at most one thread for each core. Idle threads end.
class Background {
 public:
  void add(std::function<void()> job) {
    // These are freed after the mutex is open again.
    std::deque<std::function<void()>> inherited;
    const std::lock_guard lock(mutex_);
    // A forked child has none of the threads, and the jobs are the parent's to do.
    if (generation_ != fork_generation()) {
      generation_ = fork_generation();
      threads_ = 0;
      inherited.swap(jobs_);
    }
    if (threads_ < most_threads_) {
      std::thread([this] { serve(); }).detach();
      ++threads_;
    }
    jobs_.push_back(std::move(job));
  }

 private:
  void serve() {
    while (const std::function<void()> job = next_job()) {
      job();
    }
  }

  std::function<void()> next_job() {
    const std::lock_guard lock(mutex_);
    if (jobs_.empty()) {
      --threads_;
      return nullptr;
    }
    std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    return job;
  }

  std::mutex& mutex_ = fork_safe_mutex();
  int generation_ = fork_generation();
  std::deque<std::function<void()>> jobs_;
  int threads_ = 0;
  int most_threads_ = available_cores();
};

void run_now(const LoadedModel& model, const CallOptions* options, const char* const* input_names,
             const Value* const* inputs, size_t input_count, const char* const* output_names,
             size_t output_count, Value** outputs) {
  Call(input_names, inputs, input_count, output_names, output_count, outputs)
      .run_on(model, options);
}

void run_later(const LoadedModel& model, const CallOptions* options, const char* const* input_names,
               const Value* const* inputs, size_t input_count, const char* const* output_names,
               size_t output_count, Value** outputs, RunCallback callback, void* user_data) {
  if (callback == nullptr) {
    reject_null();
  }
  // Its threads may outlive static destructors.
  static Background& background = *new Background();
  background.add(
      [=, call = Call(input_names, inputs, input_count, output_names, output_count, outputs)] {
        Status* status = nullptr;
        try {
          call.run_on(model, options);
        } catch (...) {
          status = status_of_exception();
        }
        callback(user_data, outputs, status == nullptr ? output_count : 0, status);
      });
}

}  // namespace

std::vector<Value> run(const LoadedModel& model, const CallOptions* options,
                       std::span<const NamedValue> inputs, std::span<const Request> outputs) {
  if (outputs.empty()) {
    fail(ErrorCode::invalid_argument, "no output is asked for");
  }
  RunOptions own{.profile = model.trace ? model.trace->profile() : nullptr};
  std::optional<Trace> trace;
  bool waits = true;
  std::vector<NamedValue> with_adapters;
  if (options != nullptr && !options->adapted.empty()) {
    with_adapters.assign(inputs.begin(), inputs.end());
    for (const auto& [name, tensor] : options->adapted) {
      with_adapters.push_back({name, value_of(tensor, tensor.type(), {})});
    }
    inputs = with_adapters;
  }
  if (options != nullptr) {
    own.stop = &options->terminate.is_set;
    if (options->profile_prefix && own.profile == nullptr) {
      own.profile = trace.emplace(*options->profile_prefix).profile();
    }
    const auto entry = options->entries.find("disable_synchronize_execution_providers");
    waits = entry == options->entries.end() || entry->second != "1";
  }
  std::vector<Value> results = is_worth_binding(model.session, inputs, outputs)
                                   ? run_bound(model.session, own, waits, inputs, outputs)
                                   : run_on_copies(model.session, own, inputs, outputs);
  if (trace) {
    trace->end();
  }
  return results;
}

Slots run_slots() {
  return {checked<run_now>("Run"), checked<run_later>("RunAsync")};
}

}  // namespace tenon::ort
