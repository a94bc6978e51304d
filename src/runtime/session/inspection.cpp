// Finds the nodes that a session on the GPU would run on the host.

#include "tenon/inspection.h"

#include <algorithm>
#include <deque>

#include "base/memory/lack_of_memory.h"
#include "base/step_counts.h"
#include "ops/framework/subgraph.h"
#include "ops/operator.h"
#include "runtime/session/conditions.h"
#include "runtime/session/devices.h"
#include "runtime/session/rewriting.h"

namespace tenon {
namespace {

bool works_on_strings(const Node& node) {
  const auto is_text = [](const Value* value) {
    return value != nullptr && value->fact.type == ElementType::string;
  };
  return std::ranges::any_of(node.inputs, is_text) || std::ranges::all_of(node.outputs, is_text);
}

bool works_on_containers(const Node& node) {
  const auto is_container = [](const Value* value) {
    return value != nullptr && !value->fact.wrapping.is_plain();
  };
  return std::ranges::any_of(node.inputs, is_container) ||
         std::ranges::any_of(node.outputs, is_container);
}

/// Why a node runs on the host. It is empty for one that does not, or that is not worth listing.
std::string_view reason_for(const Node& node) {
  if (node.op->compute == nullptr) {
    const bool is_too_wide =
        node.op->formula != nullptr &&
        node.inputs.size() > backend_of(default_gpu).capabilities.max_program_inputs;
    return is_too_wide ? "it has more inputs than one kernel can take" : "";
  }
  if (!subgraphs_of(node.attributes).empty()) {
    return "the host steers control flow; the nodes inside run on the GPU unless they are listed";
  }
  if (const std::string_view own = node.op->traits.host_reason; own != Traits().host_reason) {
    return own;
  }
  if (works_on_strings(node)) {
    return "";
  }
  return works_on_containers(node) ? "sequences, maps and optionals are kept on the host"
                                   : Traits().host_reason;
}

std::vector<FileNode> file_nodes_of(const Graph& graph) {
  std::vector<FileNode> nodes;
  for (const Node& node : graph.nodes()) {
    const auto& [operator_name, node_name, domain] = node.origin;
    nodes.push_back({domain == "ai.onnx" ? "" : domain, operator_name, node_name});
  }
  // One of them may have been read as several.
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
  return nodes;
}

GpuInspection inspect(FunctionRef<onnx::Model()> read, SessionOptions options) try {
  const auto scope = Conditions(options).for_load();
  onnx::Model model = read();
  options.device = default_gpu;
  GpuInspection inspection;
  inspection.file_nodes = file_nodes_of(model.graph);
  rewrite_model(model, options, backend_of(default_gpu).capabilities);
  for (std::deque<const Graph*> graphs = {&model.graph}; !graphs.empty(); graphs.pop_front()) {
    for (const Node& node : graphs.front()->nodes()) {
      ++inspection.run_operators[std::string(node.op->name)];
      if (const std::string_view reason = reason_for(node); !reason.empty()) {
        inspection.host_nodes.push_back(
            {node.origin.operator_name, node.origin.node_name, std::string(reason)});
      }
      for (const std::shared_ptr<Subgraph>& subgraph : subgraphs_of(node.attributes)) {
        if (!subgraph->fault) {
          graphs.push_back(&subgraph->graph);
        }
      }
    }
  }
  return inspection;
} catch (...) {
  rethrow_lack_of_memory_as_error();
}

}  // namespace

GpuInspection inspect_for_gpu(const std::filesystem::path& model, const SessionOptions& options) {
  return inspect([&] { return onnx::read_model(model, options); }, options);
}

GpuInspection inspect_bytes_for_gpu(std::span<const std::byte> model,
                                    const SessionOptions& options) {
  const std::string_view bytes(reinterpret_cast<const char*>(model.data()), model.size());
  return inspect([&] { return onnx::read_model_from_bytes(bytes, options); }, options);
}

StepCounts steps_run() {
  return {steps_on_device, steps_on_host};
}

}  // namespace tenon
