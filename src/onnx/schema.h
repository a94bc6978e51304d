#pragma once

// How the fields of onnx.proto that Tenon reads are encoded. Any other field is unknown to it.

#include <cstdint>
#include <string_view>

namespace tenon::onnx {

/// What a field holds: a number, bytes, or one of the messages.
enum class Content : std::uint8_t {
  varint,
  float32,
  float64,
  bytes,
  model,
  opset,
  entry,
  function,
  graph,
  node,
  attribute,
  tensor,
  sparse_tensor,
  value_info,
  type,
  tensor_type,
  /// The type of a sequence or of an optional.
  wrapper_type,
  map_type,
  shape,
  dimension,
};

inline bool is_message(Content content) {
  return content > Content::bytes;
}

/// No message has more than one set of alternatives, which protobuf calls a oneof.
enum class Occurrence : std::uint8_t { single, repeated, alternative };

struct FieldRule {
  Content message;
  int number;
  std::string_view name;
  Content content;
  Occurrence occurrence = Occurrence::single;
};

/// Every field with a rule has a smaller number.
inline constexpr int field_number_limit = 26;

/// Null for an unknown field.
const FieldRule* find_rule(Content message, std::uint64_t number);

}  // namespace tenon::onnx
