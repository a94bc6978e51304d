// NumPy's strings have one length, and are padded with zeros: bytes for the kind 'S', and UTF-32
// for the kind 'U'.

#include <utf8/checked.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/text/text.h"
#include "formats/npy.h"

namespace tenon {
namespace {

std::u32string code_points(std::string_view text) {
  if (!is_utf8(text)) {
    fail(ErrorCode::invalid_argument, "the string {} is not UTF-8, which a .npy file needs",
         in_quotes(text));
  }
  std::u32string codes;
  utf8::utf8to32(text.begin(), text.end(), std::back_inserter(codes));
  return codes;
}

}  // namespace

std::string decode_utf32(std::string_view element, bool is_big_endian) try {
  std::string text;
  for (size_t start = 0; start < element.size(); start += 4) {
    char32_t code = 0;
    for (size_t byte = 0; byte < 4; ++byte) {
      code = code << 8 |
             static_cast<unsigned char>(element[start + (is_big_endian ? byte : 3 - byte)]);
    }
    utf8::append(code, std::back_inserter(text));
  }
  return text;
} catch (const utf8::exception&) {
  fail(ErrorCode::damaged_file, "it holds a string that is not Unicode");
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
