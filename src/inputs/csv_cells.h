#pragma once

// The cells of a CSV file, and the numbers in them.

#include <optional>
#include <string>
#include <vector>

#include "base/types.h"

namespace tenon::csv {

struct Row {
  /// Where it starts, from 1.
  int64_t line = 0;
  /// Without their quotes, and without the spaces around them.
  std::vector<std::string> cells{};
};

/// Blank rows are left out. A run of spaces is one separator.
std::vector<Row> split_rows(std::string_view text, char separator);

/// Empty, "NA", "null" and the like.
bool is_missing(std::string_view cell);

/// In lower case, with "_" for each ASCII character that is no letter or digit.
std::string folded(std::string_view text);

/// '.' or ',' if the cell is a number that can have only that decimal mark; else 0.
char decimal_mark_of(std::string_view cell);

/// The cell as C writes a number; nothing if it is none with this decimal mark.
std::optional<std::string> as_number(std::string_view cell, char decimal_mark);

}  // namespace tenon::csv
