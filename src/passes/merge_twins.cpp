// Merges nodes that compute the same thing, as when an exporter builds one mask anew for each
// layer. An operator that lowers is a pure function of its inputs and attributes, so equal
// signatures suffice.

#include <unordered_map>

#include "passes/rules.h"

namespace tenon {
namespace {

/// Appends memory in such a way that different sequences of calls give different signatures.
void append_bytes(std::string& signature, const void* data, size_t bytes) {
  signature += std::to_string(bytes) + ":";
  signature.append(static_cast<const char*>(data), bytes);
}

void append_input(std::string& signature, const Value* input) {
  if (input == nullptr) {
    signature += "-;";
    return;
  }
  const std::optional<Tensor>& constant = input->fact.constant;
  if (constant && constant->size() <= max_tracked_elements) {
    signature += constant->description();
    append_bytes(signature, constant->data(), constant->byte_size());
  } else {
    signature += "#" + std::to_string(input->id) + ";";
  }
}

/// Returns false for a kind of attribute that is not compared.
bool append_attribute(std::string& signature, const Attribute& attribute) {
  signature += std::to_string(attribute.index()) + "=";
  if (const auto* integer = std::get_if<int64_t>(&attribute)) {
    append_bytes(signature, integer, sizeof *integer);
  } else if (const auto* real = std::get_if<float>(&attribute)) {
    append_bytes(signature, real, sizeof *real);
  } else if (const auto* text = std::get_if<std::string>(&attribute)) {
    append_bytes(signature, text->data(), text->size());
  } else if (const auto* integers = std::get_if<Integers>(&attribute)) {
    signature += to_string(*integers);
  } else {
    return false;
  }
  return true;
}

std::optional<std::string> signature_of(const Node& node) {
  if (node.op->compute != nullptr) {
    return std::nullopt;
  }
  std::string signature = std::string(node.op->name) + std::to_string(node.outputs.size()) + "(";
  for (const Value* input : node.inputs) {
    append_input(signature, input);
  }
  // A node with an attachment may offer a key that stands for it.
  const bool has_key = node.attributes.has("key");
  for (const auto& [name, attribute] : node.attributes.entries()) {
    signature += ")" + name;
    if (!append_attribute(signature, attribute) && !has_key) {
      return std::nullopt;
    }
  }
  return signature;
}

}  // namespace

void merge_twins(Graph& graph) {
  std::unordered_map<std::string, const Node*> seen;
  for (Node& node : graph.nodes()) {
    Graph::follow_replacements(node.inputs);
    std::optional<std::string> signature = signature_of(node);
    if (!signature) {
      continue;
    }
    const auto [first, is_new] = seen.emplace(std::move(*signature), &node);
    for (size_t index = 0; !is_new && index < node.outputs.size(); ++index) {
      graph.replace(node.outputs[index], first->second->outputs[index]);
    }
  }
  graph.erase_dead_nodes();
}

}  // namespace tenon
