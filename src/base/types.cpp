#include "base/types.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace tenon {
namespace {

using enum ElementType;

enum class Family : std::uint8_t { other, real, signed_integer, unsigned_integer };
using enum Family;

struct TypeRow {
  std::string_view name;
  int bits = 0;
  Family family = other;
};

// Indexed by ONNX's number.
constexpr auto type_rows = std::to_array<TypeRow>({
    {"undefined"},
    {"float32", 32, real},
    {"uint8", 8, unsigned_integer},
    {"int8", 8, signed_integer},
    {"uint16", 16, unsigned_integer},
    {"int16", 16, signed_integer},
    {"int32", 32, signed_integer},
    {"int64", 64, signed_integer},
    {"string", 8 * sizeof(std::string_view)},
    {"bool", 8},
    {"float16", 16, real},
    {"float64", 64, real},
    {"uint32", 32, unsigned_integer},
    {"uint64", 64, unsigned_integer},
    {"complex64", 64},
    {"complex128", 128},
    {"bfloat16", 16, real},
    {"float8e4m3fn", 8, real},
    {"float8e4m3fnuz", 8, real},
    {"float8e5m2", 8, real},
    {"float8e5m2fnuz", 8, real},
    {"uint4", 4, unsigned_integer},
    {"int4", 4, signed_integer},
    {"float4e2m1", 4, real},
    {"float8e8m0", 8, real},
    {"uint2", 2, unsigned_integer},
    {"int2", 2, signed_integer},
    {"float6e2m3", 6, real},
    {"float6e3m2", 6, real},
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
  return (row_of(type).bits + 7) / 8;
}

int bits_of(ElementType type) {
  return row_of(type).bits;
}

std::span<const ElementType> all_element_types() {
  static constexpr auto types = [] {
    std::array<ElementType, type_rows.size() - 1> numbered{};
    for (size_t index = 0; index < numbered.size(); ++index) {
      numbered[index] = static_cast<ElementType>(index + 1);
    }
    return numbered;
  }();
  return types;
}

ElementType element_type_from_onnx(int64_t number) {
  if (number <= 0) {
    fail(ErrorCode::invalid_graph, "{} is not an element type", number);
  }
  if (number >= std::ssize(type_rows)) {
    fail(ErrorCode::not_implemented, "element type number {} is not supported", number);
  }
  return static_cast<ElementType>(number);
}

bool is_half(ElementType type) {
  return type == float16 || type == bfloat16;
}

bool is_float(ElementType type) {
  return row_of(type).family == real;
}

bool is_signed_integer(ElementType type) {
  return row_of(type).family == signed_integer;
}

bool is_integer(ElementType type) {
  return is_signed_integer(type) || row_of(type).family == unsigned_integer;
}

bool is_narrow(ElementType type) {
  return is_float(type) ? bits_of(type) <= 8 : is_integer(type) && bits_of(type) < 8;
}

bool is_complex(ElementType type) {
  return type == complex64 || type == complex128;
}

bool is_opaque(ElementType type) {
  return type == string || is_complex(type);
}

}  // namespace tenon
