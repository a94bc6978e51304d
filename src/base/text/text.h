#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tenon {

std::string join(const std::vector<std::string>& parts, std::string_view separator);

/// The pieces between separators. Empty pieces are left out.
std::vector<std::string> split(std::string_view text, char separator);

/// A name in double quotes, with control characters and bytes that are not UTF-8 escaped.
std::string in_quotes(std::string_view name);

bool is_utf8(std::string_view text);

}  // namespace tenon
