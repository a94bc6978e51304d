#include "base/encodings.h"

#include <cstdint>

#include "base/error.h"

namespace tenon {
namespace {

void append_utf8(std::uint32_t point, std::string& text) {
  const int following = int{point >= 0x80} + int{point >= 0x800} + int{point >= 0x1'0000};
  // The first byte of several starts with a one for each of them.
  const unsigned lead = following == 0 ? 0 : 0xff80U >> following;
  text += static_cast<char>(lead | point >> (6 * following));
  for (int byte = following - 1; byte >= 0; --byte) {
    text += static_cast<char>(0x80 | (point >> (6 * byte) & 0x3f));
  }
}

void require_utf16(bool is_sound) {
  if (!is_sound) {
    fail(ErrorCode::damaged_file, "its UTF-16 cannot be decoded; save it as UTF-8");
  }
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  const bool is_big_endian = bytes.starts_with("\xfe\xff");
  if (!is_big_endian && !bytes.starts_with("\xff\xfe")) {
    return std::string(bytes.substr(bytes.starts_with("\xef\xbb\xbf") ? 3 : 0));
  }
  const auto take_unit = [&] {
    require_utf16(bytes.size() >= 2);
    const std::uint32_t first = static_cast<unsigned char>(bytes[0]);
    const std::uint32_t second = static_cast<unsigned char>(bytes[1]);
    bytes.remove_prefix(2);
    return is_big_endian ? first << 8 | second : second << 8 | first;
  };
  take_unit();
  std::string text;
  while (!bytes.empty()) {
    std::uint32_t point = take_unit();
    if (point >= 0xd800 && point < 0xe000) {
      const std::uint32_t low = take_unit();
      require_utf16(point < 0xdc00 && low >= 0xdc00 && low < 0xe000);
      point = 0x1'0000 + ((point - 0xd800) << 10) + (low - 0xdc00);
    }
    append_utf8(point, text);
  }
  return text;
}

}  // namespace tenon
