#include "onnx/model_encoder.h"

#include "base/shape.h"
#include "onnx/wire.h"

namespace tenon::onnx {
namespace {

/// Large tensors start on a page, so that any runtime can map them.
constexpr int64_t page = 4096;
constexpr int64_t cache_line = 64;

class Encoder {
 public:
  Encoder(Document& document, std::string location, int64_t threshold)
      : document_(document), location_(std::move(location)), threshold_(threshold) {}

  EncodedModel encode() && {
    encode_model();
    return std::move(result_);
  }

 private:
  static std::string_view written_domain(std::string_view domain) {
    return domain == default_domain ? "" : domain;
  }

  void encode_model() {
    using namespace model_field;
    const ModelMessage& file = document_.model;
    Encoding& model = result_.model;
    model = Encoding(file.bytes, {ir_version, graph, opset_import, functions});
    model.add_number(ir_version, file.ir_version);
    Encoding main = encode_graph(file.graph);
    for (const auto& [name, weight] : document_.weights) {
      main.add_message(graph_field::initializer, encode_initializer(name, weight));
    }
    model.add_message(graph, std::move(main));
    for (const FunctionMessage& function : file.functions) {
      Encoding encoding(function.bytes, {function_field::node});
      for (const NodeMessage& node : function.body.nodes) {
        encoding.add_message(function_field::node, encode_node(node));
      }
      model.add_message(functions, std::move(encoding));
    }
    // They come last, so that a file that is cut short has none.
    for (const auto& [domain, version] : file.opsets) {
      Encoding opset;
      opset.add_bytes(opset_field::domain, written_domain(domain));
      opset.add_number(opset_field::version, version);
      model.add_message(opset_import, std::move(opset));
    }
  }

  static Encoding encode_value(const ValueInfoMessage& value) {
    Encoding encoding(value.bytes, {value_field::name, value_field::type});
    encoding.add_bytes(value_field::name, value.name);
    if (!value.type.empty()) {
      encoding.add_bytes(value_field::type, value.type);
    }
    return encoding;
  }

  Encoding encode_graph(const GraphMessage& graph) {
    using namespace graph_field;
    Encoding encoding(graph.bytes,
                      {node, initializer, input, output, value_info, sparse_initializer});
    std::unordered_set<std::string_view> results;
    for (const NodeMessage& message : graph.nodes) {
      encoding.add_message(node, encode_node(message));
      results.insert(message.outputs.begin(), message.outputs.end());
    }
    for (const InitializerMessage& message : graph.initializers) {
      encoding.add_message(
          initializer, encode_initializer(message.name, Weight::stored(document_.reader, message)));
    }
    for (const ValueInfoMessage& value : graph.inputs) {
      encoding.add_message(input, encode_value(value));
    }
    for (const ValueInfoMessage& value : graph.outputs) {
      encoding.add_message(output, encode_value(value));
    }
    for (const ValueInfoMessage& value : declared_values(graph)) {
      if (results.contains(value.name) && !document_.retyped.contains(value.name)) {
        encoding.add_bytes(value_info, value.bytes);
      }
    }
    return encoding;
  }

  Encoding encode_node(const NodeMessage& node) {
    using namespace node_field;
    Encoding encoding(node.bytes, {input, output, name, op_type, attribute, domain});
    for (const std::string_view value : node.inputs) {
      encoding.add_bytes(input, value);
    }
    for (const std::string_view value : node.outputs) {
      encoding.add_bytes(output, value);
    }
    encoding.add_bytes(name, node.name);
    encoding.add_bytes(op_type, node.operator_name);
    encoding.add_bytes(domain, written_domain(node.domain));
    for (const AttributeMessage& message : node.attributes) {
      encoding.add_message(attribute, encode_attribute(message));
    }
    return encoding;
  }

  /// Its tensors are written anew, since their data may lie beside the old file.
  Encoding encode_attribute(const AttributeMessage& attribute) {
    using namespace attribute_field;
    Encoding encoding(attribute.bytes, {name, graph, tensor, tensors});
    encoding.add_bytes(name, attribute.name);
    if (attribute.graph) {
      encoding.add_message(graph, encode_graph(*attribute.graph));
    }
    for (const int field : {tensor, tensors}) {
      for (Message message = open_message(attribute.bytes); message.next(field);) {
        const std::string_view bytes = read_bytes(message);
        encoding.add_message(field, encode_tensor(TensorReader::name_of_tensor(bytes),
                                                  Weight::stored(document_.reader, {"", bytes})));
      }
    }
    return encoding;
  }

  static Encoding encode_header(std::string_view name, const Weight& weight) {
    Encoding encoding;
    for (const int64_t size : weight.shape) {
      encoding.add_number(tensor_field::dims, size);
    }
    encoding.add_number(tensor_field::data_type, static_cast<int64_t>(weight.type));
    encoding.add_bytes(tensor_field::name, name);
    return encoding;
  }

  static Encoding encode_tensor(std::string_view name, const Weight& weight) {
    Encoding encoding = encode_header(name, weight);
    if (weight.type != ElementType::string) {
      encoding.add_elements(tensor_field::raw_data, weight);
      return encoding;
    }
    const Tensor tensor = weight.load();
    for (const std::string_view text : tensor.strings()) {
      encoding.add_bytes(tensor_field::string_data, text);
    }
    return encoding;
  }

  Encoding encode_initializer(std::string_view name, const Weight& weight) {
    const int64_t length = weight.byte_size();
    if (location_.empty() || weight.type == ElementType::string || length == 0 ||
        length < threshold_) {
      return encode_tensor(name, weight);
    }
    const int64_t offset = round_up(result_.external_size, length < 16 * page ? cache_line : page);
    result_.external.push_back({weight, offset});
    result_.external_size = offset + length;
    Encoding encoding = encode_header(name, weight);
    const auto add_entry = [&](std::string_view key, std::string_view value) {
      Encoding entry;
      entry.add_bytes(tensor_field::entry_key, key);
      entry.add_bytes(tensor_field::entry_value, value);
      encoding.add_message(tensor_field::external_data, std::move(entry));
    };
    add_entry("location", location_);
    add_entry("offset", std::to_string(offset));
    add_entry("length", std::to_string(length));
    encoding.add_number(tensor_field::data_location, 1);
    return encoding;
  }

  Document& document_;
  std::string location_;
  int64_t threshold_;
  EncodedModel result_;
};

}  // namespace

EncodedModel encode_model(Document& document, std::string location, int64_t threshold) {
  return Encoder(document, std::move(location), threshold).encode();
}

}  // namespace tenon::onnx
