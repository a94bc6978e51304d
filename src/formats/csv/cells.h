#pragma once

// What the text of a CSV cell means.

#include <optional>
#include <string>
#include <string_view>

namespace tenon::csv {

/// Empty, "NA", "null" and the like.
bool is_missing(std::string_view cell);

/// With either decimal mark.
bool is_number(std::string_view cell);

/// Neither a number, nor missing, nor a spreadsheet's error such as #DIV/0!.
bool is_word(std::string_view cell);

/// As spreadsheets and pivot tables label a row of sums.
bool names_a_total(std::string_view cell);
/// The same for a row of means and the like. These words are common in data too.
bool names_a_statistic(std::string_view cell);

/// In lower case, with "_" for each ASCII character that is no letter or digit.
std::string folded(std::string_view text);

/// '.' or ',' if the cell is a number that can have only that decimal mark; else 0.
char decimal_mark_of(std::string_view cell);

/// The cell as C writes a number; nothing if it is none with this decimal mark.
std::optional<std::string> as_number(std::string_view cell, char decimal_mark);

}  // namespace tenon::csv
