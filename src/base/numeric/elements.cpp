#include "base/numeric/elements.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "base/numeric/half.h"
#include "base/numeric/narrow_float.h"
#include "base/threads/interruption.h"

namespace tenon {
namespace {

struct Float16 {
  static constexpr auto encode = to_float16;
  static constexpr auto decode = from_float16;
  std::uint16_t bits;
};

struct BFloat16 {
  static constexpr auto encode = to_bfloat16;
  static constexpr auto decode = from_bfloat16;
  std::uint16_t bits;
};

/// Any byte may arrive as a boolean, and reading one above 1 as `bool` is undefined.
struct Boolean {
  std::uint8_t byte;
};

template <typename T>
concept Half = requires { T::encode; };

/// Calls `otherwise` for a type that is narrow or opaque.
template <typename Visitor, typename Otherwise>
void visit_storage(ElementType type, Otherwise otherwise, Visitor visit) {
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
      return otherwise();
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
    return convert<To>(From::decode(value.bits));
  } else if constexpr (Half<To>) {
    return {To::encode(round_to_odd(static_cast<double>(value)))};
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

template <typename Wide>
void load_narrow(ElementType type, const std::uint8_t* bytes, Run run, Wide* values) {
  if (is_float(type)) {
    const std::array<float, 256>& table = narrow_float_values(type);
    for (int64_t i = 0; i < run.count; ++i) {
      values[i] = convert<Wide>(table[bytes[run.offset + i * run.stride]]);
    }
    return;
  }
  const int mask = (1 << bits_of(type)) - 1;
  const int sign = is_signed_integer(type) ? (mask + 1) / 2 : 0;
  for (int64_t i = 0; i < run.count; ++i) {
    values[i] = ((bytes[run.offset + i * run.stride] & mask) ^ sign) - sign;
  }
}

template <typename Wide>
void store_narrow(ElementType type, std::uint8_t* bytes, Run run, const Wide* values) {
  if (is_float(type)) {
    for (int64_t i = 0; i < run.count; ++i) {
      bytes[run.offset + i * run.stride] =
          encode_narrow_float(static_cast<double>(values[i]), type);
    }
    return;
  }
  const int mask = (1 << bits_of(type)) - 1;
  const int lowest = is_signed_integer(type) ? -(mask + 1) / 2 : 0;
  for (int64_t i = 0; i < run.count; ++i) {
    const auto whole = convert<int64_t>(values[i]);
    // The standard leaves a float that is out of range open. It becomes 0, as in ml_dtypes.
    const bool is_lost =
        std::is_floating_point_v<Wide> && (whole < lowest || whole > lowest + mask);
    bytes[run.offset + i * run.stride] = is_lost ? 0 : whole & mask;
  }
}

template <typename Wide>
void store_opaque(ElementType type, std::byte* bytes, Run run, const Wide* values) {
  const int64_t width = width_of(type);
  const ElementType part = width == 8 ? ElementType::float32 : ElementType::float64;
  for (int64_t i = 0; i < run.count; ++i) {
    std::byte* element = bytes + (run.offset + i * run.stride) * width;
    std::memset(element, 0, width);
    if (is_complex(type)) {
      store_elements(part, element, {.count = 1}, values + i);
    }
  }
}

template <typename Wide>
void load_piece(ElementType type, const void* memory, Run run, Wide* values) {
  const auto load_rare = [&] {
    if (!is_narrow(type)) {
      fail(ErrorCode::invalid_argument, "it needs real numbers, not {}", name_of(type));
    }
    load_narrow(type, static_cast<const std::uint8_t*>(memory), run, values);
  };
  visit_storage(type, load_rare, [&](auto stored) {
    constexpr int64_t width = sizeof stored;
    const auto* bytes = static_cast<const std::byte*>(memory);
    for (int64_t i = 0; i < run.count; ++i) {
      std::memcpy(&stored, bytes + (run.offset + i * run.stride) * width, width);
      values[i] = convert<Wide>(stored);
    }
  });
}

template <typename Wide>
void store_piece(ElementType type, void* memory, Run run, const Wide* values) {
  const auto store_rare = [&] {
    if (is_narrow(type)) {
      store_narrow(type, static_cast<std::uint8_t*>(memory), run, values);
    } else {
      store_opaque(type, static_cast<std::byte*>(memory), run, values);
    }
  };
  visit_storage(type, store_rare, [&](auto stored) {
    constexpr int64_t width = sizeof stored;
    auto* bytes = static_cast<std::byte*>(memory);
    for (int64_t i = 0; i < run.count; ++i) {
      stored = convert<decltype(stored)>(values[i]);
      std::memcpy(bytes + (run.offset + i * run.stride) * width, &stored, width);
    }
  });
}

}  // namespace

template <typename Wide>
void load_elements(ElementType type, const void* memory, Run run, Wide* values) {
  for_each_piece(run.count, [&](int64_t first, int64_t count) {
    load_piece(type, memory, {run.offset + first * run.stride, count, run.stride}, values + first);
  });
}

template <typename Wide>
void store_elements(ElementType type, void* memory, Run run, const Wide* values) {
  for_each_piece(run.count, [&](int64_t first, int64_t count) {
    store_piece(type, memory, {run.offset + first * run.stride, count, run.stride}, values + first);
  });
}

template void load_elements(ElementType, const void*, Run, double*);
template void load_elements(ElementType, const void*, Run, int64_t*);
template void store_elements(ElementType, void*, Run, const double*);
template void store_elements(ElementType, void*, Run, const int64_t*);

}  // namespace tenon
