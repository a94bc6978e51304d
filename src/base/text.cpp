#include "base/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>

namespace tenon {

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) {
      text += separator;
    }
    text += parts[i];
  }
  return text;
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> pieces;
  std::size_t start = 0;
  while (start < text.size()) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    if (end > start) {
      pieces.emplace_back(text.substr(start, end - start));
    }
    start = end + 1;
  }
  return pieces;
}

bool is_utf8(std::string_view text) {
  for (std::size_t next = 0; next < text.size();) {
    // A byte's leading ones tell its role: 0 stands alone, 1 continues, 2 to 4 open a sequence.
    const auto lead = static_cast<unsigned char>(text[next++]);
    const int ones = std::countl_one(lead);
    if (ones == 0) {
      continue;
    }
    if (ones == 1 || ones > 4) {
      return false;
    }
    char32_t code = lead & (0x7fU >> ones);
    for (int count = 1; count < ones; ++count) {
      if (next == text.size() || (text[next] & 0xc0) != 0x80) {
        return false;
      }
      code = code << 6 | (text[next++] & 0x3f);
    }
    // Python refuses a longer form than is needed, and what is no character.
    constexpr std::array<char32_t, 3> least = {0x80, 0x800, 0x10000};
    if (code < least[ones - 2] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) {
      return false;
    }
  }
  return true;
}

std::string in_quotes(std::string_view name) {
  const bool keep_high_bytes = is_utf8(name);
  std::string text = "\"";
  for (const char character : name) {
    const auto byte = static_cast<unsigned char>(character);
    if (byte < 0x20 || byte == 0x7f || (byte > 0x7f && !keep_high_bytes)) {
      text += fmt::format("\\x{:02x}", byte);
    } else {
      text += character;
    }
  }
  return text + '"';
}

}  // namespace tenon
