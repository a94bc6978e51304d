#pragma once

// The field numbers of onnx.proto.

#include <cstdint>

namespace tenon::onnx {

namespace model_field {
constexpr int ir_version = 1;
constexpr int producer_name = 2;
constexpr int domain = 4;
constexpr int model_version = 5;
constexpr int doc_string = 6;
constexpr int graph = 7;
constexpr int opset_import = 8;
constexpr int metadata_props = 14;
constexpr int functions = 25;
}  // namespace model_field

namespace opset_field {
constexpr int domain = 1;
constexpr int version = 2;
}  // namespace opset_field

namespace graph_field {
constexpr int node = 1;
constexpr int name = 2;
constexpr int initializer = 5;
constexpr int doc_string = 10;
constexpr int input = 11;
constexpr int output = 12;
constexpr int value_info = 13;
constexpr int sparse_initializer = 15;
}  // namespace graph_field

namespace node_field {
constexpr int input = 1;
constexpr int output = 2;
constexpr int name = 3;
constexpr int op_type = 4;
constexpr int attribute = 5;
constexpr int domain = 7;
constexpr int overload = 8;
}  // namespace node_field

namespace function_field {
constexpr int name = 1;
constexpr int input = 4;
constexpr int output = 5;
constexpr int node = 7;
constexpr int opset_import = 9;
constexpr int domain = 10;
constexpr int attribute_proto = 11;
constexpr int overload = 13;
}  // namespace function_field

namespace tensor_field {
constexpr int dims = 1;
constexpr int data_type = 2;
constexpr int float_data = 4;
constexpr int int32_data = 5;
constexpr int string_data = 6;
constexpr int int64_data = 7;
constexpr int name = 8;
constexpr int raw_data = 9;
constexpr int double_data = 10;
constexpr int uint64_data = 11;
constexpr int external_data = 13;
constexpr int data_location = 14;
constexpr int entry_key = 1;
constexpr int entry_value = 2;
}  // namespace tensor_field

namespace sparse_field {
constexpr int values = 1;
constexpr int indices = 2;
constexpr int dims = 3;
}  // namespace sparse_field

namespace attribute_field {
constexpr int name = 1;
constexpr int real = 2;
constexpr int integer = 3;
constexpr int text = 4;
constexpr int tensor = 5;
constexpr int graph = 6;
constexpr int reals = 7;
constexpr int integers = 8;
constexpr int texts = 9;
constexpr int tensors = 10;
constexpr int graphs = 11;
constexpr int type_proto = 14;
constexpr int type = 20;
constexpr int ref_attr_name = 21;
constexpr int sparse_tensor = 22;
constexpr int sparse_tensors = 23;
}  // namespace attribute_field

/// AttributeProto.AttributeType.
enum class AttributeKind : std::int8_t {
  undefined = 0,
  real = 1,
  integer = 2,
  text = 3,
  tensor = 4,
  reals = 6,
  integers = 7,
  texts = 8,
  tensors = 9,
  sparse_tensor = 11,
  sparse_tensors = 12,
  type = 13,
};

// ValueInfoProto and the messages nested in it.
namespace value_field {
constexpr int name = 1;
constexpr int type = 2;
constexpr int tensor_type = 1;
constexpr int sequence_type = 4;
constexpr int map_type = 5;
constexpr int optional_type = 9;
constexpr int elem_type = 1;
constexpr int key_type = 1;
constexpr int value_type = 2;
constexpr int shape = 2;
constexpr int dim = 1;
constexpr int dim_value = 1;
constexpr int dim_param = 2;
constexpr int dim_denotation = 3;
constexpr int type_denotation = 6;
constexpr int opaque_type = 7;
constexpr int sparse_tensor_type = 8;
}  // namespace value_field

}  // namespace tenon::onnx
