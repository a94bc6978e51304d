#pragma once

#include "ort/options.h"
#include "ort/value.h"

namespace tenon::ort {

/// Copies of it share all, so work that is under way can outlive the caller's handle.
struct LoadedModel {
  Session session;
  Location location;
  /// Null unless it is profiled.
  std::shared_ptr<Trace> trace;
};

struct NamedValue {
  std::string name;
  Value value;
};

/// An output that is asked for.
struct Request {
  std::string name;
  /// Where the run allocates it, unless there is `memory`.
  Location location{};
  std::optional<Value> memory{};
};

/// Returns one value for each request.
std::vector<Value> run(const LoadedModel& model, const CallOptions* options,
                       std::span<const NamedValue> inputs, std::span<const Request> outputs);

}  // namespace tenon::ort
