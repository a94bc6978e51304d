#pragma once

// Which elements dropout keeps. Each row and each column has a random 32-bit key, and an element's
// fate is a hash of its two keys. So no mask is stored: the backward pass works it out again.

#include <algorithm>
#include <cstdint>

namespace tenon {

inline constexpr std::uint32_t first_dropout_multiplier = 0x21f0aaad;
inline constexpr std::uint32_t second_dropout_multiplier = 0x735a2d97;
inline constexpr std::uint32_t dropout_shift = 15;

/// An element is dropped if this is below dropout_threshold().
constexpr std::uint32_t dropout_draw(std::uint32_t row_key, std::uint32_t column_key) {
  const std::uint32_t mixed = (row_key ^ column_key) * first_dropout_multiplier;
  return (mixed ^ mixed >> dropout_shift) * second_dropout_multiplier;
}

constexpr std::uint32_t dropout_threshold(float ratio) {
  return static_cast<std::uint32_t>(std::min(ratio * 0x1p32, 0x1p32 - 1));
}

}  // namespace tenon
