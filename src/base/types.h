#pragma once

#include <cstdint>
#include <span>

#include "tenon/element_type.h"

namespace tenon {

using std::int64_t;
using std::size_t;

std::span<const ElementType> all_element_types();

/// The type with this number in ONNX. Throws for one that is unknown.
ElementType element_type_from_onnx(int64_t number);

/// is_float() and is_integer() include the narrow types.
bool is_float(ElementType type);
bool is_half(ElementType type);
bool is_signed_integer(ElementType type);
bool is_integer(ElementType type);
/// A float of up to 8 bits or an integer of up to 4. A program may load, cast and select one.
bool is_narrow(ElementType type);
bool is_complex(ElementType type);
/// A string or a complex number. It is moved and selected as plain bits, and is never read as a
/// number. Its only constant is zero: for a string, the empty one.
bool is_opaque(ElementType type);

/// The bits that one element takes in a file, where those of less than a byte are packed.
int bits_of(ElementType type);

/// size_of(), signed, for address arithmetic.
inline int64_t width_of(ElementType type) {
  return static_cast<int64_t>(size_of(type));
}

}  // namespace tenon
