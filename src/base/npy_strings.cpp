#include "base/npy_strings.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace tenon {
namespace {

void append_utf8(std::string& text, char32_t code) {
  if (code > 0x10ffff) {
    fail(ErrorCode::damaged_file, "it holds a string that is not Unicode");
  }
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int followers = 1 + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  text += static_cast<char>(0xff80U >> followers | code >> (6 * followers));
  for (int index = followers - 1; index >= 0; --index) {
    text += static_cast<char>(0x80 | (code >> (6 * index) & 0x3f));
  }
}

std::u32string code_points(std::string_view text) {
  if (!is_utf8(text)) {
    fail(ErrorCode::invalid_argument, "the string {} is not UTF-8, which a .npy file needs",
         in_quotes(text));
  }
  std::u32string codes;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (const int ones = std::countl_one(byte); ones == 1) {
      codes.back() = codes.back() << 6 | (byte & 0x3fU);
    } else {
      codes += static_cast<char32_t>(byte & (0x7fU >> ones));
    }
  }
  return codes;
}

}  // namespace

std::string decode_utf32(std::string_view element, bool is_big_endian) {
  std::string text;
  for (size_t start = 0; start < element.size(); start += 4) {
    char32_t code = 0;
    for (size_t byte = 0; byte < 4; ++byte) {
      code = code << 8 |
             static_cast<unsigned char>(element[start + (is_big_endian ? byte : 3 - byte)]);
    }
    append_utf8(text, code);
  }
  return text;
}

PaddedStrings encode_utf32(std::span<const std::string_view> strings) {
  PaddedStrings padded;
  std::vector<std::u32string> elements;
  for (const std::string_view text : strings) {
    padded.length = std::max(padded.length, elements.emplace_back(code_points(text)).size());
  }
  padded.bytes.resize(4 * padded.length * elements.size());
  for (size_t index = 0; index < elements.size(); ++index) {
    std::memcpy(&padded.bytes[4 * padded.length * index], elements[index].data(),
                4 * elements[index].size());
  }
  return padded;
}

}  // namespace tenon
