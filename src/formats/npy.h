#pragma once

#include <string_view>

#include "tenon/tensor.h"

namespace tenon {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

/// From the bytes of a .npy file.
Tensor parse_npy(std::string_view bytes);

/// One padded element as UTF-8. Throws for a number that is no character.
std::string decode_utf32(std::string_view element, bool is_big_endian);

struct PaddedStrings {
  std::string bytes;
  /// In characters.
  size_t length = 1;
};

/// Little-endian. Throws for a string that is not UTF-8.
PaddedStrings encode_utf32(std::span<const std::string_view> strings);

}  // namespace tenon
