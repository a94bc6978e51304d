#include "formats/csv/cells.h"

#include <algorithm>
#include <array>

#include "base/text/number_text.h"
#include "base/text/text.h"

namespace tenon::csv {
namespace {

bool is_digit(char letter) {
  return letter >= '0' && letter <= '9';
}

/// Whether the digits are grouped by thousands, as in 12,345,678.
bool is_grouped(std::string_view digits, char mark) {
  const size_t lead = digits.find(mark);
  bool fits = lead >= 1 && lead <= 3 && digits[0] != '0' && (digits.size() - lead) % 4 == 0;
  for (size_t index = 0; fits && index < digits.size(); ++index) {
    fits =
        index >= lead && (index - lead) % 4 == 0 ? digits[index] == mark : is_digit(digits[index]);
  }
  return fits;
}

}  // namespace

std::string folded(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    if (letter >= 'A' && letter <= 'Z') {
      letter = static_cast<char>(letter - 'A' + 'a');
    } else if (static_cast<unsigned char>(letter) < 0x80 && !is_digit(letter) &&
               (letter < 'a' || letter > 'z')) {
      letter = '_';
    }
  }
  return result;
}

bool is_missing(std::string_view cell) {
  static constexpr auto spellings =
      std::to_array<std::string_view>({"na", "n_a", "_n_a", "_na_", "nan", "null", "none"});
  return cell.empty() || cell == "?" || std::ranges::count(spellings, folded(cell)) > 0;
}

bool is_number(std::string_view cell) {
  return as_number(cell, '.') || as_number(cell, ',');
}

bool is_word(std::string_view cell) {
  const bool is_error = (cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?'))) ||
                        cell.starts_with("###") || cell.starts_with("Err:");
  return !is_error && !is_missing(cell) && !is_number(cell);
}

bool names_a_total(std::string_view cell) {
  static constexpr auto totals = std::to_array<std::string_view>(
      {"total", "totals", "subtotal", "sum", "summe", "gesamt", "gesamtergebnis", "totale",
       "totaal", "somme", "suma", "Итого", "Σ", "合計", "合计", "总计", "합계"});
  std::vector<std::string> words = split(folded(cell), '_');
  std::erase(words, "grand");
  return words.size() == 1 && std::ranges::count(totals, words[0]) > 0;
}

bool names_a_statistic(std::string_view cell) {
  static constexpr auto statistics = std::to_array<std::string_view>(
      {"all", "overall", "average", "avg", "mean", "median", "std", "count", "min", "max"});
  const std::string label = folded(cell);
  return std::ranges::count(statistics, label) > 0 ||
         std::ranges::count(split(label, '_'), "total") > 0;
}

std::optional<std::string> as_number(std::string_view cell, char decimal_mark) {
  constexpr std::string_view typeset_minus = "\u2212";
  if (const std::string word = folded(cell); word == "true" || word == "false") {
    return word == "true" ? "1" : "0";
  }
  const size_t sign_length = cell.starts_with(typeset_minus)                  ? typeset_minus.size()
                             : cell.starts_with('-') || cell.starts_with('+') ? 1
                                                                              : 0;
  const std::string sign = sign_length > 0 && cell[0] != '+' ? "-" : "";
  cell.remove_prefix(sign_length);
  const size_t point = std::min(cell.find(decimal_mark), cell.size());
  std::string whole(cell.substr(0, point));
  // Spreadsheets group digits with spaces that do not break.
  for (const std::string_view space : {"\u00a0", "\u202f"}) {
    for (size_t at = whole.find(space); at != std::string::npos; at = whole.find(space, at)) {
      whole.replace(at, space.size(), " ");
    }
  }
  for (const char mark : {'.', ',', ' ', '\''}) {
    if (is_grouped(whole, mark)) {
      std::erase(whole, mark);
    }
  }
  if (whole.find_first_of(".,") != std::string::npos || whole.starts_with('-')) {
    return std::nullopt;
  }
  const std::string text =
      sign + whole + (point < cell.size() ? "." + std::string(cell.substr(point + 1)) : "");
  double number = 0;
  const auto [end, error] = read_number(text, number);
  const bool is_whole_number =
      error != std::errc::invalid_argument && end == text.data() + text.size();
  return is_whole_number ? std::optional(text) : std::nullopt;
}

char decimal_mark_of(std::string_view cell) {
  const bool takes_point = as_number(cell, '.').has_value();
  if (takes_point == as_number(cell, ',').has_value()) {
    return 0;
  }
  return takes_point ? '.' : ',';
}

}  // namespace tenon::csv
