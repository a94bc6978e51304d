#pragma once

// The element types that have loops of their own on the CPU, as C++ types.

#include <cstring>

#include "base/numeric/elements.h"

namespace tenon::cpu {

/// visit(T{}) for the type's T. Any other type gives a value-initialised result.
template <typename Visitor>
auto with_native_type(ElementType type, Visitor visit) -> decltype(visit(float{})) {
  switch (type) {
    case ElementType::float32:
      return visit(float{});
    case ElementType::float64:
      return visit(double{});
    case ElementType::int8:
      return visit(std::int8_t{});
    case ElementType::uint8:
      return visit(std::uint8_t{});
    case ElementType::int32:
      return visit(std::int32_t{});
    case ElementType::int64:
      return visit(std::int64_t{});
    default:
      return {};
  }
}

/// The same for work that only moves elements: T is the unsigned integer of that width.
template <typename Visitor>
auto with_bits_of_width(int64_t width, Visitor visit) -> decltype(visit(std::uint8_t{})) {
  switch (width) {
    case 1:
      return visit(std::uint8_t{});
    case 2:
      return visit(std::uint16_t{});
    case 4:
      return visit(std::uint32_t{});
    case 8:
      return visit(std::uint64_t{});
    default:
      return {};
  }
}

/// A constant need not be aligned.
template <typename T>
[[gnu::always_inline]] inline T read_element(const void* memory, int64_t place) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(memory) + place * int64_t{sizeof value},
              sizeof value);
  return value;
}

template <typename T>
[[gnu::always_inline]] inline void write_element(void* memory, int64_t place, T value) {
  std::memcpy(static_cast<std::byte*>(memory) + place * int64_t{sizeof value}, &value,
              sizeof value);
}

/// Floats of any size to integers.
void truncate_slowly(ElementType from, const void* input, ElementType to, void* output,
                     int64_t count);

}  // namespace tenon::cpu
