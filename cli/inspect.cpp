// The subcommands that only report: inspect and devices.

#include <algorithm>
#include <iomanip>
#include <iostream>

#include "commands.h"

namespace tenon::cli {
namespace {

using Rows = std::vector<std::pair<std::string, std::string>>;

void print_section(const std::string& title, const Rows& rows) {
  if (rows.empty()) {
    return;
  }
  size_t width = 0;
  for (const auto& [name, value] : rows) {
    width = std::max(width, name.size());
  }
  std::cout << title << '\n';
  for (const auto& [name, value] : rows) {
    std::cout << "  " << std::left << std::setw(static_cast<int>(width) + 2) << printable(name)
              << printable(value) << '\n';
  }
}

Rows rows_of(const std::vector<ValueInfo>& infos) {
  Rows rows;
  for (const ValueInfo& info : infos) {
    rows.emplace_back(info.name, info.description());
  }
  return rows;
}

void print_operators(const std::string& title, const std::map<std::string, std::int64_t>& counts) {
  std::int64_t total = 0;
  Rows rows;
  for (const auto& [name, count] : counts) {
    rows.emplace_back(name, std::to_string(count));
    total += count;
  }
  print_section(title + " (" + std::to_string(total) + ")", rows);
}

void print_host_nodes(const std::vector<HostNode>& nodes) {
  if (nodes.empty()) {
    std::cout << "No node runs on the host, other than shape arithmetic and work on strings.\n";
  }
  Rows rows;
  for (const HostNode& node : nodes) {
    rows.emplace_back(node.operator_name + " \"" + node.node_name + '"', node.reason);
  }
  print_section("Nodes that run on the host (" + std::to_string(rows.size()) + ")", rows);
}

}  // namespace

std::string printable(std::string text) {
  const auto is_control = [](unsigned char letter) {
    return (letter < 0x20 && letter != '\n') || letter == 0x7f;
  };
  std::ranges::replace_if(text, is_control, '?');
  return text;
}

Session load_model(const Request& request) {
  Session session(request.model, request.options);
  for (const std::string& warning : session.info().warnings) {
    std::cerr << "tenon: warning: " << printable(warning) << '\n';
  }
  return session;
}

void inspect_model(const Request& request) {
  // A session on the CPU tells all that does not depend on the device, and needs no card.
  Request on_cpu = request;
  const bool is_for_gpu = request.options.device == DeviceKind::cuda;
  if (is_for_gpu) {
    on_cpu.options = {.optimize = request.options.optimize};
  }
  const Session session = load_model(on_cpu);
  const ModelInfo& info = session.info();
  Rows summary = {{"producer", info.producer.empty() ? "unknown" : info.producer},
                  {"IR version", std::to_string(info.ir_version)}};
  for (const auto& [domain, version] : info.opsets) {
    summary.emplace_back("opset", domain + " " + std::to_string(version));
  }
  summary.emplace_back("parameters", std::to_string(info.parameters));
  print_section("Model", summary);
  print_section("Inputs", rows_of(session.inputs()));
  print_section("Optional inputs", rows_of(session.optional_inputs()));
  print_section("Outputs", rows_of(session.outputs()));
  print_operators("Nodes in the file", info.file_operators);
  if (!is_for_gpu) {
    print_operators("Nodes that run", info.run_operators);
    return;
  }
  const GpuInspection inspection = inspect_for_gpu(request.model, request.options);
  print_operators("Nodes that run", inspection.run_operators);
  print_host_nodes(inspection.host_nodes);
}

void list_devices() {
  const auto print = [](const std::string& name, const DeviceStatus& status) {
    std::cout << std::left << std::setw(8) << name << (status.usable ? "" : "not usable: ")
              << status.description << '\n';
  };
  print("cpu", device_status(DeviceKind::cpu));
  DeviceStatus card = device_status(DeviceKind::cuda);
  if (!card.usable) {
    print("cuda", card);
  }
  for (int id = 0; card.usable; card = device_status(DeviceKind::cuda, ++id)) {
    print("cuda:" + std::to_string(id), card);
  }
}

}  // namespace tenon::cli
