#include "onnx/node_order.h"

#include <unordered_map>

#include "base/error.h"

namespace tenon::onnx {

Origin origin_of(const NodeMessage& node) {
  const bool goes_by_output = node.name.empty() && !node.outputs.empty();
  return {std::string(node.operator_name),
          std::string(goes_by_output ? node.outputs[0] : node.name), std::string(node.domain)};
}

std::vector<const NodeMessage*> in_running_order(const std::vector<NodeMessage>& nodes) {
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t index = 0; index < nodes.size(); ++index) {
    for (const std::string_view output : nodes[index].outputs) {
      producers.emplace(output, index);
    }
  }
  producers.erase("");

  // Depth first, with a stack of its own: a graph may be deeper than the call stack.
  enum class Mark : std::uint8_t { unseen, open, placed };
  struct Visit {
    size_t node;
    size_t next_input = 0;
  };
  std::vector<Mark> marks(nodes.size());
  std::vector<Visit> stack;
  std::vector<const NodeMessage*> order;
  const auto open = [&](size_t node) {
    if (marks[node] == Mark::open) {
      fail(ErrorCode::invalid_graph, "{} depends on its own output",
           origin_of(nodes[node]).description());
    }
    if (marks[node] == Mark::unseen) {
      marks[node] = Mark::open;
      stack.push_back({node});
    }
  };
  for (size_t root = 0; root < nodes.size(); ++root) {
    open(root);
    while (!stack.empty()) {
      Visit& visit = stack.back();
      const NodeMessage& node = nodes[visit.node];
      if (visit.next_input == node.names_read.size()) {
        marks[visit.node] = Mark::placed;
        order.push_back(&node);
        stack.pop_back();
      } else if (const auto found = producers.find(node.names_read[visit.next_input++]);
                 found != producers.end()) {
        open(found->second);
      }
    }
  }
  return order;
}

}  // namespace tenon::onnx
