// Merges nodes that compute the same thing, as when an exporter builds one mask anew for each
// layer.

#include <unordered_map>

#include "passes/rules.h"
#include "passes/simplify/signature.h"

namespace tenon {

void eliminate_common_subexpressions(Graph& graph) {
  std::unordered_map<std::string, const Node*> seen;
  for (Node& node : graph.nodes()) {
    Graph::follow_replacements(node.inputs);
    std::optional<std::string> signature = signature_without_inputs(node);
    if (!signature) {
      continue;
    }
    for (const Value* input : node.inputs) {
      append_identity(*signature, input);
    }
    const auto [first, is_new] = seen.emplace(std::move(*signature), &node);
    for (size_t index = 0; !is_new && index < node.outputs.size(); ++index) {
      graph.replace(node.outputs[index], first->second->outputs[index]);
    }
  }
  graph.erase_dead_nodes();
}

}  // namespace tenon
