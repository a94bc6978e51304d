#include "onnx/messages.h"

#include <unordered_map>

#include "base/text/text.h"
#include "onnx/node_order.h"
#include "onnx/wire.h"

namespace tenon::onnx {
namespace {

std::string_view domain_or_default(std::string_view domain) {
  return domain.empty() ? default_domain : checked_text(domain);
}

GraphMessage parse_graph(std::string_view bytes);

AttributeMessage parse_attribute(std::string_view bytes) {
  AttributeMessage attribute{{}, {}, bytes, nullptr};
  std::string_view graph;
  for (Message message = open_message(bytes); message.next();) {
    switch (message.tag()) {
      case attribute_field::name:
        attribute.name = read_bytes(message);
        break;
      case attribute_field::ref_attr_name:
        attribute.reference = read_bytes(message);
        break;
      case attribute_field::graph:
        graph = read_bytes(message);
        break;
      default:
        message.skip();
    }
  }
  if (!graph.empty()) {
    attribute.graph = std::make_shared<GraphMessage>(parse_graph(graph));
  }
  return attribute;
}

/// Some exporters repeat an attribute as it is.
void drop_repeats(std::vector<AttributeMessage>& attributes) {
  if (attributes.size() < 2) {
    return;
  }
  std::unordered_map<std::string_view, std::string_view> seen;
  std::erase_if(attributes, [&](const AttributeMessage& attribute) {
    const auto [first, is_new] = seen.emplace(attribute.name, attribute.bytes);
    if (!is_new && first->second != attribute.bytes) {
      fail(ErrorCode::invalid_graph, "the attribute {} is defined twice",
           in_quotes(attribute.name));
    }
    return !is_new;
  });
}

/// Of the constants that share a name, ONNX Runtime takes the last for all readers. Constant nodes
/// count after the initialisers.
void drop_overruled_constants(GraphMessage& graph) {
  const auto is_constant = [](const NodeMessage& node) {
    return node.operator_name == "Constant" && node.domain == default_domain &&
           node.outputs.size() == 1;
  };
  std::unordered_map<std::string_view, const char*> last;
  for (const InitializerMessage& initializer : graph.initializers) {
    last[initializer.name] = initializer.bytes.data();
  }
  for (const NodeMessage& node : graph.nodes) {
    if (is_constant(node)) {
      last[node.outputs[0]] = node.bytes.data();
    }
  }
  std::erase_if(graph.initializers, [&](const InitializerMessage& initializer) {
    return last[initializer.name] != initializer.bytes.data();
  });
  std::erase_if(graph.nodes, [&](const NodeMessage& node) {
    return is_constant(node) && last[node.outputs[0]] != node.bytes.data();
  });
}

/// Adds the names that a subgraph reads and does not define.
void append_outer_names(const GraphMessage& graph, std::vector<std::string_view>& names) {
  std::unordered_set<std::string_view> outer = names_read_in(graph);
  for (const ValueInfoMessage& input : graph.inputs) {
    outer.erase(input.name);
  }
  for (const InitializerMessage& initializer : graph.initializers) {
    outer.erase(initializer.name);
  }
  for (const NodeMessage& node : graph.nodes) {
    for (const std::string_view output : node.outputs) {
      outer.erase(output);
    }
  }
  names.insert(names.end(), outer.begin(), outer.end());
}

NodeMessage parse_node(std::string_view bytes) {
  NodeMessage node;
  node.bytes = bytes;
  for (Message message = open_message(bytes); message.next();) {
    switch (message.tag()) {
      case node_field::input:
        node.inputs.push_back(read_bytes(message));
        break;
      case node_field::output:
        node.outputs.push_back(read_bytes(message));
        break;
      case node_field::name:
        node.name = read_bytes(message);
        break;
      case node_field::op_type:
        node.operator_name = checked_text(read_bytes(message));
        break;
      case node_field::attribute:
        node.attributes.push_back(parse_attribute(read_bytes(message)));
        break;
      case node_field::domain:
        node.domain = read_bytes(message);
        break;
      case node_field::overload:
        node.overload = read_bytes(message);
        break;
      default:
        message.skip();
    }
  }
  node.domain = domain_or_default(node.domain);
  try {
    drop_repeats(node.attributes);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", origin_of(node).description(), error.what());
  }
  note_names_read(node);
  return node;
}

InitializerMessage parse_initializer(std::string_view bytes, bool is_sparse) {
  const std::string_view values = is_sparse ? find_bytes(bytes, sparse_field::values) : bytes;
  return {find_bytes(values, tensor_field::name), bytes, is_sparse};
}

GraphMessage parse_graph(std::string_view bytes) {
  GraphMessage graph;
  graph.bytes = bytes;
  for (Message message = open_message(bytes); message.next();) {
    switch (message.tag()) {
      case graph_field::node:
        graph.nodes.push_back(parse_node(read_bytes(message)));
        break;
      case graph_field::initializer:
        graph.initializers.push_back(parse_initializer(read_bytes(message), false));
        break;
      case graph_field::sparse_initializer:
        graph.initializers.push_back(parse_initializer(read_bytes(message), true));
        break;
      case graph_field::input:
        graph.inputs.push_back(parse_value_info(read_bytes(message)));
        break;
      case graph_field::output:
        graph.outputs.push_back(parse_value_info(read_bytes(message)));
        break;
      default:
        message.skip();
    }
  }
  drop_overruled_constants(graph);
  return graph;
}

void parse_opset(std::string_view bytes, Opsets& opsets) {
  const std::string domain(domain_or_default(find_bytes(bytes, opset_field::domain)));
  for (Message message = open_message(bytes); message.next(opset_field::version);) {
    opsets[domain] = read_number<int64_t>(message);
  }
}

FunctionMessage parse_function(std::string_view bytes) {
  FunctionMessage function;
  function.bytes = bytes;
  function.name = find_bytes(bytes, function_field::name);
  function.domain = domain_or_default(find_bytes(bytes, function_field::domain));
  function.overload = find_bytes(bytes, function_field::overload);
  for (Message message = open_message(bytes); message.next();) {
    switch (message.tag()) {
      case function_field::input:
        function.body.inputs.push_back({read_bytes(message), {}});
        break;
      case function_field::output:
        function.body.outputs.push_back({read_bytes(message), {}});
        break;
      case function_field::node:
        function.body.nodes.push_back(parse_node(read_bytes(message)));
        break;
      case function_field::opset_import:
        parse_opset(read_bytes(message), function.opsets);
        break;
      case function_field::attribute_proto:
        function.defaults.push_back(parse_attribute(read_bytes(message)));
        break;
      default:
        message.skip();
    }
  }
  return function;
}

}  // namespace

std::string_view checked_text(std::string_view text) {
  if (!is_utf8(text)) {
    fail(ErrorCode::damaged_file, "the name {} is not UTF-8", in_quotes(text));
  }
  return text;
}

void note_names_read(NodeMessage& node) {
  node.names_read = node.inputs;
  for (const AttributeMessage& attribute : node.attributes) {
    if (attribute.graph) {
      append_outer_names(*attribute.graph, node.names_read);
    } else if (node.operator_name == "Gradient" && attribute.name == "y") {
      node.names_read.push_back(find_bytes(attribute.bytes, attribute_field::text));
    }
  }
}

std::unordered_set<std::string_view> names_read_in(const GraphMessage& graph) {
  std::unordered_set<std::string_view> names;
  for (const NodeMessage& node : graph.nodes) {
    names.insert(node.names_read.begin(), node.names_read.end());
  }
  for (const ValueInfoMessage& output : graph.outputs) {
    names.insert(output.name);
  }
  names.erase("");
  return names;
}

ModelMessage parse_model(std::string_view bytes) {
  ModelMessage model;
  model.bytes = bytes;
  bool has_graph = false;
  for (Message message = open_message(bytes); message.next();) {
    switch (message.tag()) {
      case model_field::ir_version:
        model.ir_version = read_number<int64_t>(message);
        break;
      case model_field::producer_name:
        model.producer = checked_text(read_bytes(message));
        break;
      case model_field::graph:
        model.graph = parse_graph(read_bytes(message));
        has_graph = true;
        break;
      case model_field::opset_import:
        parse_opset(read_bytes(message), model.opsets);
        break;
      case model_field::functions:
        model.functions.push_back(parse_function(read_bytes(message)));
        break;
      default:
        message.skip();
    }
  }
  if (!has_graph) {
    fail(ErrorCode::damaged_file, "it holds no graph");
  }
  // Files older than IR version 3 name no opset. In a newer one, the list is the file's last field.
  if (model.opsets.empty() && model.ir_version >= 3) {
    fail(ErrorCode::damaged_file, "it names no opset");
  }
  if (model.opsets.empty()) {
    model.opsets.emplace(default_domain, 1);
  }
  return model;
}

}  // namespace tenon::onnx
