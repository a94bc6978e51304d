#include "base/encodings.h"

#include <iconv.h>

#include <cstdint>

#include "base/error.h"

namespace tenon {

std::string decode_text(std::string_view bytes) {
  if (!bytes.starts_with("\xff\xfe") && !bytes.starts_with("\xfe\xff")) {
    return std::string(bytes.substr(bytes.starts_with("\xef\xbb\xbf") ? 3 : 0));
  }
  std::string text(2 * bytes.size(), '\0');
  char* source = const_cast<char*>(bytes.data());
  char* target = text.data();
  std::size_t unread = bytes.size();
  std::size_t room = text.size();
  if (iconv_t converter = iconv_open("UTF-8", "UTF-16");
      reinterpret_cast<std::intptr_t>(converter) != -1) {
    iconv(converter, &source, &unread, &target, &room);
    iconv_close(converter);
  }
  if (unread > 0) {
    fail(ErrorCode::damaged_file, "its UTF-16 cannot be decoded; save it as UTF-8");
  }
  text.resize(text.size() - room);
  return text;
}

}  // namespace tenon
