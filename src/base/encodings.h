#pragma once

#include <string>
#include <string_view>

namespace tenon {

/// A text file's bytes without their byte-order mark, and as UTF-8 if that says they are UTF-16.
std::string decode_text(std::string_view bytes);

}  // namespace tenon
