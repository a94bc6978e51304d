#include "base/types.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace tenon {
namespace {

using enum ElementType;

struct TypeRow {
  std::string_view name;
  size_t bytes = 0;  // 0 for a type that the standard has and Tenon does not.
};

// Indexed by ONNX's number.
constexpr auto type_rows = std::to_array<TypeRow>({
    {"undefined"},      {"float32", 4},  {"uint8", 1},     {"int8", 1},        {"uint16", 2},
    {"int16", 2},       {"int32", 4},    {"int64", 8},     {"string"},         {"bool", 1},
    {"float16", 2},     {"float64", 8},  {"uint32", 4},    {"uint64", 8},      {"complex64"},
    {"complex128"},     {"bfloat16", 2}, {"float8e4m3fn"}, {"float8e4m3fnuz"}, {"float8e5m2"},
    {"float8e5m2fnuz"}, {"uint4"},       {"int4"},         {"float4e2m1"},     {"float8e8m0"},
    {"uint2"},          {"int2"},        {"float6e2m3"},   {"float6e3m2"},
});

const TypeRow& row_of(ElementType type) {
  const auto number = static_cast<size_t>(type);
  return type_rows[number < type_rows.size() ? number : 0];
}

}  // namespace

std::string_view name_of(ElementType type) {
  return row_of(type).name;
}

size_t size_of(ElementType type) {
  return row_of(type).bytes;
}

std::span<const ElementType> all_element_types() {
  static constexpr std::array types = {float32, float64, float16, bfloat16, int8,   int16,  int32,
                                       int64,   uint8,   uint16,  uint32,   uint64, boolean};
  return types;
}

ElementType element_type_from_onnx(int64_t number) {
  if (number <= 0) {
    fail(ErrorCode::invalid_graph, "{} is not an element type", number);
  }
  if (number >= std::ssize(type_rows)) {
    fail(ErrorCode::not_implemented, "element type number {} is not supported", number);
  }
  if (type_rows[number].bytes == 0) {
    fail(ErrorCode::not_implemented, "element type {} is not supported", type_rows[number].name);
  }
  return static_cast<ElementType>(number);
}

bool is_half(ElementType type) {
  return type == float16 || type == bfloat16;
}

bool is_float(ElementType type) {
  return type == float32 || type == float64 || is_half(type);
}

bool is_signed_integer(ElementType type) {
  return type == int8 || type == int16 || type == int32 || type == int64;
}

bool is_integer(ElementType type) {
  return is_signed_integer(type) || type == uint8 || type == uint16 || type == uint32 ||
         type == uint64;
}

}  // namespace tenon
