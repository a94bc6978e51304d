#pragma once

#include <cstdint>
#include <span>

#include "tenon/element_type.h"

namespace tenon {

using std::int64_t;
using std::size_t;

/// Every element type that Tenon computes with.
std::span<const ElementType> all_element_types();

/// The type with this number in ONNX. Throws for one that is unknown or not supported.
ElementType element_type_from_onnx(int64_t number);

bool is_float(ElementType type);
bool is_half(ElementType type);
bool is_signed_integer(ElementType type);
bool is_integer(ElementType type);

/// size_of(), signed, for address arithmetic.
inline int64_t width_of(ElementType type) {
  return static_cast<int64_t>(size_of(type));
}

}  // namespace tenon
