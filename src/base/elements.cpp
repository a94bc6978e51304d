#include "base/elements.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "base/half.h"

namespace tenon {
namespace {

struct Float16 {
  static constexpr HalfFormat format = float16_format;
  std::uint16_t bits;
};

struct BFloat16 {
  static constexpr HalfFormat format = bfloat16_format;
  std::uint16_t bits;
};

/// Any byte may arrive as a boolean, and reading one above 1 as `bool` is undefined.
struct Boolean {
  std::uint8_t byte;
};

template <typename T>
concept Half = requires { T::format; };

template <typename Visitor>
void visit_storage(ElementType type, Visitor visit) {
  using enum ElementType;
  switch (type) {
    case float32:
      return visit(float{});
    case float64:
      return visit(double{});
    case float16:
      return visit(Float16{});
    case bfloat16:
      return visit(BFloat16{});
    case int8:
      return visit(std::int8_t{});
    case int16:
      return visit(std::int16_t{});
    case int32:
      return visit(std::int32_t{});
    case int64:
      return visit(std::int64_t{});
    case uint8:
      return visit(std::uint8_t{});
    case uint16:
      return visit(std::uint16_t{});
    case uint32:
      return visit(std::uint32_t{});
    case uint64:
      return visit(std::uint64_t{});
    case boolean:
      return visit(Boolean{});
    default:
      return;
  }
}

/// A plain cast is undefined for NaN and out of range.
template <typename Integer>
Integer saturate(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(value)) {
    return 0;
  }
  if (value <= static_cast<double>(Limits::min())) {
    return Limits::min();
  }
  return value >= static_cast<double>(Limits::max()) ? Limits::max() : static_cast<Integer>(value);
}

template <typename To, typename From>
To convert(From value) {
  if constexpr (Half<From>) {
    return convert<To>(decode_half(value.bits, From::format));
  } else if constexpr (Half<To>) {
    return {encode_half(static_cast<double>(value), To::format)};
  } else if constexpr (std::is_same_v<From, Boolean>) {
    return static_cast<To>(value.byte != 0);
  } else if constexpr (std::is_same_v<To, Boolean>) {
    return {static_cast<std::uint8_t>(value != 0)};
  } else if constexpr (std::is_floating_point_v<From> && std::is_same_v<To, std::uint64_t>) {
    return saturate<To>(value);
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    return static_cast<To>(saturate<int64_t>(value));
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace

template <typename Wide>
void load_elements(ElementType type, const void* memory, Run run, Wide* values) {
  visit_storage(type, [&](auto stored) {
    constexpr int64_t width = sizeof stored;
    const auto* bytes = static_cast<const std::byte*>(memory);
    for (int64_t i = 0; i < run.count; ++i) {
      std::memcpy(&stored, bytes + (run.offset + i * run.stride) * width, width);
      values[i] = convert<Wide>(stored);
    }
  });
}

template <typename Wide>
void store_elements(ElementType type, void* memory, Run run, const Wide* values) {
  visit_storage(type, [&](auto stored) {
    constexpr int64_t width = sizeof stored;
    auto* bytes = static_cast<std::byte*>(memory);
    for (int64_t i = 0; i < run.count; ++i) {
      stored = convert<decltype(stored)>(values[i]);
      std::memcpy(bytes + (run.offset + i * run.stride) * width, &stored, width);
    }
  });
}

template void load_elements(ElementType, const void*, Run, double*);
template void load_elements(ElementType, const void*, Run, int64_t*);
template void store_elements(ElementType, void*, Run, const double*);
template void store_elements(ElementType, void*, Run, const int64_t*);

}  // namespace tenon
