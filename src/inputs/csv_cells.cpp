#include "inputs/csv_cells.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/number_text.h"

namespace tenon::csv {
namespace {

bool is_digit(char letter) {
  return letter >= '0' && letter <= '9';
}

class Splitter {
 public:
  Splitter(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  std::vector<Row> split() && {
    std::vector<Row> rows;
    while (!rest_.empty()) {
      Row row{line_};
      do {
        row.cells.push_back(read_cell());
      } while (take_separator());
      take_line_end();
      if (!std::ranges::all_of(row.cells, &std::string::empty)) {
        rows.push_back(std::move(row));
      }
    }
    return rows;
  }

 private:
  bool take(char letter) {
    const bool is_next = rest_.starts_with(letter);
    rest_.remove_prefix(is_next ? 1 : 0);
    return is_next;
  }

  bool is_at_line_end() const { return rest_.empty() || rest_[0] == '\n' || rest_[0] == '\r'; }

  void take_line_end() {
    take('\r');
    take('\n');
    ++line_;
  }

  void skip_spaces() {
    while (take(' ') || (separator_ != '\t' && take('\t'))) {
    }
  }

  bool take_separator() {
    if (separator_ != ' ') {
      return take(separator_);
    }
    skip_spaces();
    return !is_at_line_end();
  }

  std::string read_cell() {
    skip_spaces();
    std::string cell = take('"') ? read_quoted() : "";
    const size_t quoted = cell.size();
    for (; !is_at_line_end() && rest_[0] != separator_; rest_.remove_prefix(1)) {
      cell += rest_[0];
    }
    cell.resize(std::max(quoted, cell.find_last_not_of(" \t") + 1));
    return cell;
  }

  std::string read_quoted() {
    std::string cell;
    const int64_t first_line = line_;
    while (!take('"') || rest_.starts_with('"')) {
      if (rest_.empty()) {
        fail(ErrorCode::damaged_file, "the quote that opens on line {} is never closed",
             first_line);
      }
      line_ += rest_[0] == '\n' ? 1 : 0;
      cell += rest_[0];
      rest_.remove_prefix(1);
    }
    return cell;
  }

  std::string_view rest_;
  char separator_;
  int64_t line_ = 1;
};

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

std::vector<Row> split_rows(std::string_view text, char separator) {
  return Splitter(text, separator).split();
}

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
