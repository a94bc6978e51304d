#include "tenon/profile.h"
#include "tenon/onnxruntime.h"

#include <atomic>
#include <nlohmann/json.hpp>

#include "base/os/files.h"
#include "runtime/session/devices.h"

namespace tenon {
namespace {

using nlohmann::json;

constexpr size_t most_events = 1'000'000;

int number_of_this_thread() {
  static std::atomic<int> threads_seen = 0;
  thread_local const int number = ++threads_seen;
  return number;
}

double microseconds(ProfileEvent::Clock::duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

json types_and_shapes(const std::vector<ProfileEvent::Operand>& operands) {
  json list = json::array();
  for (const auto& [type, shape] : operands) {
    list.emplace_back()[std::string(ort::type_name(type))] = shape;
  }
  return list;
}

/// Tools that read ONNX Runtime's traces look for these very names.
json trace_entry(const ProfileEvent& event, ProfileEvent::Clock::time_point origin) {
  using enum ProfileEvent::Kind;
  json entry;
  entry["ph"] = "X";
  entry["pid"] = 1;
  entry["tid"] = event.thread;
  entry["ts"] = microseconds(event.start - origin);
  entry["dur"] = microseconds(event.duration);
  json& details = entry["args"] = json::object();
  if (event.kind == run || event.kind == load) {
    entry["cat"] = "Session";
    entry["name"] = event.kind == run ? "model_run" : "session_initialization";
    return entry;
  }
  entry["cat"] = "Node";
  entry["name"] = event.node_name + "_kernel_time";
  details["op_name"] = event.operator_name;
  details["kernel"] = event.kernel;
  details["provider"] = provider_of(event.device);
  details["input_type_shape"] = types_and_shapes(event.inputs);
  details["output_type_shape"] = types_and_shapes(event.outputs);
  return entry;
}

}  // namespace

void Profile::add(ProfileEvent event) {
  if (event.duration.count() == 0) {
    event.duration = ProfileEvent::Clock::now() - event.start;
  }
  event.thread = number_of_this_thread();
  const std::lock_guard lock(mutex_);
  if (events_.size() < most_events) {
    events_.push_back(std::move(event));
  }
}

std::vector<ProfileEvent> Profile::events() const {
  const std::lock_guard lock(mutex_);
  return events_;
}

void Profile::write_trace(const std::filesystem::path& path) const {
  const std::lock_guard lock(mutex_);
  std::string text;
  for (const ProfileEvent& event : events_) {
    text += text.empty() ? "" : ",\n";
    // A node's name need not be UTF-8.
    text += trace_entry(event, start_).dump(-1, ' ', false, json::error_handler_t::replace);
  }
  write_file_atomically(path, {"[\n", text, "\n]\n"});
}

}  // namespace tenon
