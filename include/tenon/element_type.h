#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "tenon/export.h"

namespace tenon {

/// The type of a tensor's elements. The numbers are those of ONNX's TensorProto.DataType.
enum class ElementType : std::uint8_t {
  undefined = 0,
  float32 = 1,
  uint8 = 2,
  int8 = 3,
  uint16 = 4,
  int16 = 5,
  int32 = 6,
  int64 = 7,
  string = 8,
  boolean = 9,
  float16 = 10,
  float64 = 11,
  uint32 = 12,
  uint64 = 13,
  complex64 = 14,
  complex128 = 15,
  bfloat16 = 16,
  // In a Tensor each of these takes a whole byte, as in NumPy. One of fewer bits uses the low ones.
  float8e4m3fn = 17,
  float8e4m3fnuz = 18,
  float8e5m2 = 19,
  float8e5m2fnuz = 20,
  uint4 = 21,
  int4 = 22,
  float4e2m1 = 23,
  float8e8m0 = 24,
  uint2 = 25,
  int2 = 26,
  float6e2m3 = 27,
  float6e3m2 = 28,
};

/// The type's name as NumPy spells it: "float32", "bool".
TENON_API std::string_view name_of(ElementType type);

/// The bytes that one element takes in a Tensor.
TENON_API std::size_t size_of(ElementType type);

/// The element type that matches the C++ type T.
template <typename T>
constexpr ElementType element_type_of() {
  using enum ElementType;
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "no element type matches T");
  constexpr bool is_signed = std::is_signed_v<T>;
  if constexpr (std::is_same_v<std::remove_cv_t<T>, bool>) {
    return boolean;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? float32 : float64;
  } else if constexpr (sizeof(T) == 1) {
    return is_signed ? int8 : uint8;
  } else if constexpr (sizeof(T) == 2) {
    return is_signed ? int16 : uint16;
  } else if constexpr (sizeof(T) == 4) {
    return is_signed ? int32 : uint32;
  } else {
    return is_signed ? int64 : uint64;
  }
}

}  // namespace tenon
