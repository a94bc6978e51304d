#include "onnx/schema.h"

#include <array>

#include "onnx/fields.h"

namespace tenon::onnx {
namespace {

using enum Content;
using enum Occurrence;

constexpr auto rules = std::to_array<FieldRule>({
    {model, model_field::ir_version, "ir_version", varint},
    {model, model_field::producer_name, "producer_name", bytes},
    {model, model_field::domain, "domain", bytes},
    {model, model_field::model_version, "model_version", varint},
    {model, model_field::doc_string, "doc_string", bytes},
    {model, model_field::graph, "graph", graph},
    {model, model_field::opset_import, "opset_import", opset, repeated},
    {model, model_field::metadata_props, "metadata_props", entry, repeated},
    {model, model_field::functions, "functions", function, repeated},

    {opset, opset_field::domain, "domain", bytes},
    {opset, opset_field::version, "version", varint},

    {entry, tensor_field::entry_key, "key", bytes},
    {entry, tensor_field::entry_value, "value", bytes},

    {function, function_field::name, "name", bytes},
    {function, function_field::input, "input", bytes, repeated},
    {function, function_field::output, "output", bytes, repeated},
    {function, function_field::node, "node", node, repeated},
    {function, function_field::opset_import, "opset_import", opset, repeated},
    {function, function_field::domain, "domain", bytes},
    {function, function_field::attribute_proto, "attribute_proto", attribute, repeated},
    {function, function_field::overload, "overload", bytes},

    {graph, graph_field::node, "node", node, repeated},
    {graph, graph_field::name, "name", bytes},
    {graph, graph_field::initializer, "initializer", tensor, repeated},
    {graph, graph_field::doc_string, "doc_string", bytes},
    {graph, graph_field::input, "input", value_info, repeated},
    {graph, graph_field::output, "output", value_info, repeated},
    {graph, graph_field::value_info, "value_info", value_info, repeated},
    {graph, graph_field::sparse_initializer, "sparse_initializer", sparse_tensor, repeated},

    {node, node_field::input, "input", bytes, repeated},
    {node, node_field::output, "output", bytes, repeated},
    {node, node_field::name, "name", bytes},
    {node, node_field::op_type, "op_type", bytes},
    {node, node_field::attribute, "attribute", attribute, repeated},
    {node, node_field::domain, "domain", bytes},
    {node, node_field::overload, "overload", bytes},

    {attribute, attribute_field::name, "name", bytes},
    {attribute, attribute_field::real, "f", float32},
    {attribute, attribute_field::integer, "i", varint},
    {attribute, attribute_field::text, "s", bytes},
    {attribute, attribute_field::tensor, "t", tensor},
    {attribute, attribute_field::graph, "g", graph},
    {attribute, attribute_field::reals, "floats", float32, repeated},
    {attribute, attribute_field::integers, "ints", varint, repeated},
    {attribute, attribute_field::texts, "strings", bytes, repeated},
    {attribute, attribute_field::tensors, "tensors", tensor, repeated},
    {attribute, attribute_field::graphs, "graphs", graph, repeated},
    {attribute, attribute_field::type_proto, "tp", type},
    {attribute, attribute_field::type, "type", varint},
    {attribute, attribute_field::ref_attr_name, "ref_attr_name", bytes},
    {attribute, attribute_field::sparse_tensor, "sparse_tensor", sparse_tensor},
    {attribute, attribute_field::sparse_tensors, "sparse_tensors", sparse_tensor, repeated},

    {tensor, tensor_field::dims, "dims", varint, repeated},
    {tensor, tensor_field::data_type, "data_type", varint},
    {tensor, tensor_field::float_data, "float_data", float32, repeated},
    {tensor, tensor_field::int32_data, "int32_data", varint, repeated},
    {tensor, tensor_field::string_data, "string_data", bytes, repeated},
    {tensor, tensor_field::int64_data, "int64_data", varint, repeated},
    {tensor, tensor_field::name, "name", bytes},
    {tensor, tensor_field::raw_data, "raw_data", bytes},
    {tensor, tensor_field::double_data, "double_data", float64, repeated},
    {tensor, tensor_field::uint64_data, "uint64_data", varint, repeated},
    {tensor, tensor_field::external_data, "external_data", entry, repeated},
    {tensor, tensor_field::data_location, "data_location", varint},

    {sparse_tensor, sparse_field::values, "values", tensor},
    {sparse_tensor, sparse_field::indices, "indices", tensor},
    {sparse_tensor, sparse_field::dims, "dims", varint, repeated},

    {value_info, value_field::name, "name", bytes},
    {value_info, value_field::type, "type", type},

    {type, value_field::tensor_type, "tensor_type", tensor_type, alternative},
    {type, value_field::sequence_type, "sequence_type", wrapper_type, alternative},
    {type, value_field::map_type, "map_type", map_type, alternative},
    {type, value_field::type_denotation, "denotation", bytes},
    {type, value_field::opaque_type, "opaque_type", bytes, alternative},
    {type, value_field::sparse_tensor_type, "sparse_tensor_type", tensor_type, alternative},
    {type, value_field::optional_type, "optional_type", wrapper_type, alternative},

    {tensor_type, value_field::elem_type, "elem_type", varint},
    {tensor_type, value_field::shape, "shape", shape},
    {wrapper_type, value_field::elem_type, "elem_type", type},
    {map_type, value_field::key_type, "key_type", varint},
    {map_type, value_field::value_type, "value_type", type},
    {shape, value_field::dim, "dim", dimension, repeated},

    {dimension, value_field::dim_value, "dim_value", varint, alternative},
    {dimension, value_field::dim_param, "dim_param", bytes, alternative},
    {dimension, value_field::dim_denotation, "denotation", bytes},
});

/// By message and field number: 1 more than the rule's position, or 0.
constexpr auto rule_numbers = [] {
  constexpr size_t message_count = static_cast<size_t>(dimension) + 1;
  std::array<std::array<std::uint8_t, field_number_limit>, message_count> table{};
  std::uint8_t count = 0;
  for (const FieldRule& rule : rules) {
    table.at(static_cast<size_t>(rule.message)).at(rule.number) = ++count;
  }
  return table;
}();

}  // namespace

const FieldRule* find_rule(Content message, std::uint64_t number) {
  const size_t found =
      number < field_number_limit ? rule_numbers[static_cast<size_t>(message)][number] : 0;
  return found == 0 ? nullptr : &rules[found - 1];
}

}  // namespace tenon::onnx
