#include "cpu/elementwise/tile_types.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/numeric/elements.h"

namespace tenon::cpu {
namespace {

using enum ElementType;

constexpr int64_t piece = 64;

template <typename Integer>
void load_integers(const void* elements, float* floats, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    Integer value = 0;
    std::memcpy(&value, static_cast<const Integer*>(elements) + i, sizeof value);
    floats[i] = static_cast<float>(value);
  }
}

template <typename Integer>
void store_integers(const float* floats, void* elements, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const auto value = static_cast<Integer>(static_cast<std::int32_t>(floats[i]));
    std::memcpy(static_cast<Integer*>(elements) + i, &value, sizeof value);
  }
}

/// False if a plain cast to int32 is undefined for any of them.
bool all_fit_int32(const float* floats, int64_t count) {
  int beyond = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int magnitude = std::bit_cast<std::int32_t>(floats[i]) & 0x7fff'ffff;
    beyond |= static_cast<int>(magnitude >= std::bit_cast<std::int32_t>(0x1p31F));
  }
  return beyond == 0;
}

}  // namespace

bool fits_float32(ElementType type) {
  return type == float32 || width_of(type) <= 2;
}

void load_floats(const Kernels& kernels, ElementType type, const void* elements, float* floats,
                 int64_t count) {
  const auto* bytes = static_cast<const std::uint8_t*>(elements);
  switch (type) {
    case float16:
    case bfloat16:
      return kernels.widen_row(type, elements, floats, count);
    case int8:
    case uint8:
      return kernels.dequantize_row({type}, elements, floats, count);
    case int16:
      return load_integers<std::int16_t>(elements, floats, count);
    case uint16:
      return load_integers<std::uint16_t>(elements, floats, count);
    case int32:
      return load_integers<std::int32_t>(elements, floats, count);
    case boolean:
      std::transform(bytes, bytes + count, floats,
                     [](int byte) { return byte != 0 ? 1.0F : 0.0F; });
      return;
    default:
      for (int64_t start = 0; start < count; start += piece) {
        std::array<double, piece> values{};
        const Run run{start, std::min(piece, count - start)};
        load_elements(type, elements, run, values.data());
        std::copy_n(values.begin(), run.count, floats + start);
      }
  }
}

void store_floats(const Kernels& kernels, ElementType type, const float* floats, void* elements,
                  int64_t count) {
  if (is_half(type)) {
    kernels.narrow_row(type, floats, elements, count);
  } else if (type == boolean) {
    std::transform(floats, floats + count, static_cast<bool*>(elements),
                   [](float value) { return value != 0; });
  } else if (is_narrow(type) || !all_fit_int32(floats, count)) {
    for (int64_t start = 0; start < count; start += piece) {
      std::array<double, piece> values{};
      const Run run{start, std::min(piece, count - start)};
      std::copy_n(floats + start, run.count, values.begin());
      store_elements(type, elements, run, values.data());
    }
  } else if (width_of(type) == 1) {
    store_integers<std::uint8_t>(floats, elements, count);
  } else if (width_of(type) == 2) {
    store_integers<std::uint16_t>(floats, elements, count);
  } else {
    store_integers<std::int32_t>(floats, elements, count);
  }
}

}  // namespace tenon::cpu
