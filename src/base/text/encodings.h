#pragma once

#include <string_view>

#include "base/memory/memory_budget.h"

namespace tenon {

/// A text file's bytes without their byte-order mark. If that says they are UTF-16, they become
/// UTF-8 in `storage`.
std::string_view decode_text(std::string_view bytes, CountedVector<char>& storage);

}  // namespace tenon
