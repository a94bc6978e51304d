#pragma once

// A protobuf message as a tree of fields, which can be edited freely and encoded again.

#include <optional>
#include <string>
#include <vector>

#include "onnx/fields.h"
#include "onnx/schema.h"
#include "tenon/tensor.h"

namespace tenon::fuzz {

struct Field;
using Fields = std::vector<Field>;

/// It uses one of `integer`, `bytes` and `fields`. A float is its bytes.
struct Field {
  int number = 0;
  onnx::Content content = onnx::Content::bytes;
  std::int64_t integer = 0;
  std::string bytes{};
  Fields fields{};
};

/// Unknown fields are dropped, and packed lists are unpacked. Throws for damaged bytes.
Fields decode(std::string_view bytes, onnx::Content message);
std::string encode(const Fields& fields);

Field number_field(int number, std::int64_t value);
Field float_field(int number, float value);
Field text_field(int number, std::string_view text);
/// `content` matters only to code that walks the tree by it.
Field message_field(int number, Fields fields, onnx::Content content = onnx::Content::entry);

/// The last field of that number, or null.
Field* find(Fields& fields, int number);
std::vector<Field*> find_all(Fields& fields, int number);
std::string text_in(Fields& fields, int number);
void remove(Fields& fields, int number);

Fields tensor_fields(std::string_view name, const Tensor& tensor);
/// A ValueInfoProto. A size of -1 is free.
Fields declaration_fields(std::string_view name, ElementType type,
                          const std::optional<Shape>& shape);

}  // namespace tenon::fuzz
