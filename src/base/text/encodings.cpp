#include "base/text/encodings.h"

#include <utf8/checked.h>

#include "base/error.h"

namespace tenon {

std::string_view decode_text(std::string_view bytes, CountedVector<char>& storage) try {
  const bool is_big_endian = bytes.starts_with("\xfe\xff");
  if (!is_big_endian && !bytes.starts_with("\xff\xfe")) {
    return bytes.substr(bytes.starts_with("\xef\xbb\xbf") ? 3 : 0);
  }
  if (bytes.size() % 2 != 0) {
    throw utf8::not_enough_room();
  }
  CountedVector<char16_t> units(bytes.size() / 2);
  for (size_t index = 0; index < units.size(); ++index) {
    const auto high = static_cast<unsigned char>(bytes[2 * index + (is_big_endian ? 0 : 1)]);
    const auto low = static_cast<unsigned char>(bytes[2 * index + (is_big_endian ? 1 : 0)]);
    units[index] = static_cast<char16_t>(high << 8 | low);
  }
  storage.reserve(units.size());
  utf8::utf16to8(units.begin() + 1, units.end(), std::back_inserter(storage));
  return {storage.data(), storage.size()};
} catch (const utf8::exception&) {
  fail(ErrorCode::damaged_file, "its UTF-16 cannot be decoded; save it as UTF-8");
}

}  // namespace tenon
