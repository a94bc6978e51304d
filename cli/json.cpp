#include <nlohmann/json.hpp>

#include "commands.h"

namespace tenon::cli {
namespace {

using nlohmann::json;

void print(const json& report) {
  std::cout << report.dump(2, ' ', true, json::error_handler_t::replace) << '\n';
}

}  // namespace

void print_json(const std::vector<SavedOutput>& outputs) {
  json list = json::array();
  for (const auto& [name, description, file] : outputs) {
    list.push_back({{"name", name},
                    {"description", description},
                    {"file", file.empty() ? json() : json(file)}});
  }
  print({{"outputs", list}});
}

void print_json(const Timing& timing) {
  print({{"device", timing.device},
         {"threads", timing.threads},
         {"inputs", timing.inputs},
         {"load_ms", timing.load},
         {"first_run_ms", timing.first_run},
         {"runs", timing.runs.size()},
         {"median_ms", timing.median()},
         {"fastest_ms", timing.runs.front()},
         {"percentile_90_ms", timing.percentile_90()}});
}

void print_json(const DeviceList& devices) {
  json list = json::array();
  for (const auto& [name, status] : devices) {
    list.push_back(
        {{"name", name}, {"usable", status.usable}, {"description", status.description}});
  }
  print({{"devices", list}});
}

}  // namespace tenon::cli
