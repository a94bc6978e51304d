#include "tools/convert/draft.h"

#include <algorithm>

#include "base/error.h"

namespace tenon::conversion {
namespace {

/// Adds what the nodes that stay read to `needed`.
void sweep_graph(GraphMessage& graph, NameSet& needed) {
  for (const onnx::ValueInfoMessage& output : graph.outputs) {
    needed.insert(output.name);
  }
  const auto is_needed = [&](Name name) { return !name.empty() && needed.contains(name); };
  Nodes kept;
  for (; !graph.nodes.empty(); graph.nodes.pop_back()) {
    NodeMessage& node = graph.nodes.back();
    if (std::ranges::none_of(node.outputs, is_needed)) {
      continue;
    }
    for (const AttributeMessage& attribute : node.attributes) {
      if (attribute.graph) {
        sweep_graph(*attribute.graph, needed);
      }
    }
    onnx::note_names_read(node);
    needed.insert(node.names_read.begin(), node.names_read.end());
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
}

}  // namespace

int64_t Draft::opset() const {
  const auto found = document.model.opsets.find(std::string(onnx::default_domain));
  return found == document.model.opsets.end() ? 0 : found->second;
}

Name Draft::claim(NameSet& taken, std::string wanted) {
  while (taken.contains(wanted)) {
    wanted += fmt::format("_{}", taken.size());
  }
  return *taken.insert(document.keep(std::move(wanted))).first;
}

Name Draft::new_value(std::string wanted) {
  return claim(value_names_, std::move(wanted));
}

Name Draft::new_node_name(std::string wanted) {
  return claim(node_names_, std::move(wanted));
}

Name Draft::add_weight(std::string wanted, Weight weight) {
  const Name name = new_value(std::move(wanted));
  document.weights[name] = std::move(weight);
  return name;
}

const Weight* Draft::constant(Name name) const {
  const auto found = document.weights.find(name);
  return found == document.weights.end() || inputs.contains(name) ? nullptr : &found->second;
}

NodeMessage Draft::make_node(Name operator_name, Names node_inputs, Names outputs,
                             const Attributes& attributes) {
  NodeMessage node;
  node.name = new_node_name(std::string(outputs[0]));
  node.operator_name = operator_name;
  node.domain = onnx::default_domain;
  node.names_read = node_inputs;
  node.inputs = std::move(node_inputs);
  node.outputs = std::move(outputs);
  for (const auto& [name, value] : attributes.entries()) {
    node.attributes.push_back(document.make_attribute(name, value));
  }
  // A model of other domains alone may lack it.
  constexpr int64_t usual_opset = 13;
  document.model.opsets.emplace(onnx::default_domain, usual_opset);
  return node;
}

Name Draft::append(Nodes& nodes, Name operator_name, Names node_inputs, std::string output,
                   const Attributes& attributes) {
  const Name name = new_value(std::move(output));
  nodes.push_back(make_node(operator_name, std::move(node_inputs), {name}, attributes));
  return name;
}

bool Draft::is(const NodeMessage& node, Name operator_name) const {
  const auto is_custom = [&](const CustomOperator& op) {
    return op.name == operator_name && (op.domain.empty() || op.domain == onnx::default_domain);
  };
  const auto is_function = [&](const onnx::FunctionMessage& function) {
    return function.name == operator_name && function.domain == onnx::default_domain;
  };
  return node.operator_name == operator_name && node.domain == onnx::default_domain &&
         std::ranges::none_of(custom_operators, is_custom) &&
         std::ranges::none_of(document.model.functions, is_function);
}

const Operator* Draft::standard_operator(const NodeMessage& node) const {
  const Operator* op = is(node, node.operator_name) ? find_operator(node.operator_name) : nullptr;
  return op != nullptr && !op->internal ? op : nullptr;
}

Traits Draft::traits_of(const NodeMessage& node) const {
  const Operator* op = standard_operator(node);
  return op == nullptr ? Traits() : op->traits;
}

bool Draft::is_among(const NodeMessage& node, std::initializer_list<Name> operator_names) const {
  return std::ranges::any_of(operator_names, [&](Name name) { return is(node, name); });
}

void Draft::rename(Name value, Name new_name) {
  for_each_graph(graph(), [&](GraphMessage& inner) {
    for (NodeMessage& node : inner.nodes) {
      std::ranges::replace(node.inputs, value, new_name);
      std::ranges::replace(node.outputs, value, new_name);
    }
  });
  if (auto entry = document.weights.extract(value)) {
    entry.key() = new_name;
    document.weights.insert(std::move(entry));
  }
}

void Draft::sweep() {
  NameSet needed = inputs;
  sweep_graph(graph(), needed);
  std::erase_if(document.weights, [&](const auto& entry) { return !needed.contains(entry.first); });
}

std::unordered_map<Name, int64_t> Draft::count_readers() const {
  std::unordered_map<Name, int64_t> counts;
  for_each_graph(graph(), [&](const GraphMessage& inner) {
    for (const NodeMessage& node : inner.nodes) {
      for (const Name input : node.inputs) {
        ++counts[input];
      }
    }
    for (const onnx::ValueInfoMessage& output : inner.outputs) {
      ++counts[output.name];
    }
  });
  return counts;
}

void for_each_graph(GraphMessage& graph, FunctionRef<void(GraphMessage&)> visit) {
  visit(graph);
  for (const NodeMessage& node : graph.nodes) {
    for (const AttributeMessage& attribute : node.attributes) {
      if (attribute.graph) {
        for_each_graph(*attribute.graph, visit);
      }
    }
  }
}

Name input_of(const NodeMessage& node, size_t index) {
  return index < node.inputs.size() ? node.inputs[index] : "";
}

bool has_subgraphs(const NodeMessage& node) {
  return std::ranges::any_of(node.attributes, [](const AttributeMessage& attribute) {
    return attribute.graph != nullptr;
  });
}

NameSet outputs_of(const GraphMessage& graph) {
  NameSet names;
  for (const onnx::ValueInfoMessage& output : graph.outputs) {
    names.insert(output.name);
  }
  return names;
}

}  // namespace tenon::conversion
