#pragma once

// NumPy's strings have one length, and are padded with zeros: bytes for the kind 'S', and UTF-32
// for the kind 'U'.

#include <span>
#include <string>
#include <string_view>

namespace tenon {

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
