#include "onnx/messages.h"

#include "base/text.h"
#include "onnx/wire.h"

namespace tenon::onnx {
namespace {

// The field numbers of onnx.proto.
namespace model_field {
constexpr int ir_version = 1;
constexpr int producer_name = 2;
constexpr int graph = 7;
constexpr int opset_import = 8;
}  // namespace model_field

namespace opset_field {
constexpr int domain = 1;
constexpr int version = 2;
}  // namespace opset_field

namespace graph_field {
constexpr int node = 1;
constexpr int initializer = 5;
constexpr int input = 11;
constexpr int output = 12;
constexpr int sparse_initializer = 15;
}  // namespace graph_field

namespace node_field {
constexpr int input = 1;
constexpr int output = 2;
constexpr int name = 3;
constexpr int op_type = 4;
constexpr int attribute = 5;
constexpr int domain = 7;
}  // namespace node_field

// ValueInfoProto and the messages nested in it.
namespace value_field {
constexpr int name = 1;
constexpr int type = 2;
constexpr int tensor_type = 1;
constexpr int elem_type = 1;
constexpr int shape = 2;
constexpr int dim = 1;
constexpr int dim_value = 1;
constexpr int dim_param = 2;
}  // namespace value_field

/// Names reach Python as text, so they must be UTF-8, as protobuf requires.
std::string_view checked_text(std::string_view text) {
  if (!is_utf8(text)) {
    fail(ErrorCode::damaged_file, "the name {} is not UTF-8", in_quotes(text));
  }
  return text;
}

std::string_view domain_or_default(std::string_view domain) {
  return domain.empty() ? default_domain : checked_text(domain);
}

std::vector<Axis> parse_shape(std::string_view bytes) {
  std::vector<Axis> axes;
  for (Message shape = open_message(bytes); shape.next(value_field::dim);) {
    const std::string_view dim = read_bytes(shape);
    Axis axis{.size = {},
              .name = std::string(checked_text(find_bytes(dim, value_field::dim_param)))};
    for (Message message = open_message(dim); message.next(value_field::dim_value);) {
      // Some exporters write -1 for a free axis.
      const auto size = read_number<int64_t>(message);
      axis.size = size < 0 ? std::nullopt : std::optional(size);
    }
    axes.push_back(std::move(axis));
  }
  return axes;
}

ValueInfoMessage parse_value_info(std::string_view bytes) {
  ValueInfoMessage info;
  info.name = checked_text(find_bytes(bytes, value_field::name));
  const std::string_view type = find_bytes(bytes, value_field::type);
  const std::string_view tensor_type = find_bytes(type, value_field::tensor_type);
  info.is_tensor = type.empty() || tensor_type.data() != nullptr;
  for (Message message = open_message(tensor_type); message.next();) {
    if (message.tag() == value_field::elem_type) {
      info.element_type = read_number<int64_t>(message);
    } else if (message.tag() == value_field::shape) {
      info.shape = parse_shape(read_bytes(message));
    } else {
      message.skip();
    }
  }
  return info;
}

NodeMessage parse_node(std::string_view bytes) {
  NodeMessage node;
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
        node.attributes.push_back(read_bytes(message));
        break;
      case node_field::domain:
        node.domain = read_bytes(message);
        break;
      default:
        message.skip();
    }
  }
  node.domain = domain_or_default(node.domain);
  return node;
}

void parse_graph(std::string_view bytes, ModelMessage& model) {
  for (Message message = open_message(bytes); message.next();) {
    switch (message.tag()) {
      case graph_field::node:
        model.nodes.push_back(parse_node(read_bytes(message)));
        break;
      case graph_field::initializer:
        model.initializers.push_back(read_bytes(message));
        break;
      case graph_field::input:
        model.inputs.push_back(parse_value_info(read_bytes(message)));
        break;
      case graph_field::output:
        model.outputs.push_back(parse_value_info(read_bytes(message)));
        break;
      case graph_field::sparse_initializer:
        model.has_sparse_initializers = true;
        message.skip();
        break;
      default:
        message.skip();
    }
  }
}

void parse_opset(std::string_view bytes, ModelMessage& model) {
  const std::string domain(domain_or_default(find_bytes(bytes, opset_field::domain)));
  for (Message message = open_message(bytes); message.next(opset_field::version);) {
    model.opsets[domain] = read_number<int64_t>(message);
  }
}

}  // namespace

ModelMessage parse_model(std::string_view bytes) {
  ModelMessage model;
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
        parse_graph(read_bytes(message), model);
        has_graph = true;
        break;
      case model_field::opset_import:
        parse_opset(read_bytes(message), model);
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
