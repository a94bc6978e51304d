#include "formats/csv/rows.h"

#include <algorithm>
#include <tao/pegtl/ascii.hpp>
#include <tao/pegtl/memory_input.hpp>
#include <tao/pegtl/parse.hpp>
#include <tao/pegtl/rules.hpp>

namespace tenon::csv {
namespace {

using namespace tao::pegtl;

/// RFC 4180, with spaces allowed around a cell, and text after its closing quote.
template <char separator>
struct Grammar {
  using Blank = std::conditional_t<separator == '\t', one<' '>, one<' ', '\t'>>;
  using Separator = std::conditional_t<separator == ' ', seq<plus<Blank>, at<not_one<'\r', '\n'>>>,
                                       one<separator>>;
  using Plain = star<not_one<separator, '\r', '\n'>>;
};

/// Python's csv module doubles the return on Windows, unless it is told not to.
struct LineEnd : sor<one<'\n'>, string<'\r', '\n'>, string<'\r', '\r', '\n'>, one<'\r'>, eof> {};
struct InQuotes : star<sor<not_one<'"'>, two<'"'>>> {};
struct Unclosed : success {};
template <typename Plain>
struct Bare : Plain {};
template <typename Plain>
struct Tail : Plain {};

template <typename Rules>
struct Cell : seq<star<typename Rules::Blank>,
                  if_then_else<one<'"'>,
                               seq<InQuotes, sor<one<'"'>, Unclosed>, Tail<typename Rules::Plain>>,
                               Bare<typename Rules::Plain>>> {};

template <typename Rules, typename Blanks = star<typename Rules::Blank>>
struct Line : sor<seq<Blanks, LineEnd>,
                  seq<list<Cell<Rules>, typename Rules::Separator>, Blanks, LineEnd>> {};

std::string_view without_trailing_blanks(std::string_view text) {
  while (!text.empty() && (text.back() == ' ' || text.back() == '\t')) {
    text.remove_suffix(1);
  }
  return text;
}

void keep_as_last_cell(Row& row, std::string text) {
  row.cells.back() =
      *row.unescaped.emplace_back(std::make_shared<const std::string>(std::move(text)));
}

template <typename Rule>
struct Action : nothing<Rule> {};

template <typename Plain>
struct Action<Bare<Plain>> {
  static void apply(const auto& input, Row& row) {
    row.cells.push_back(without_trailing_blanks(input.string_view()));
  }
};

template <>
struct Action<InQuotes> {
  static void apply(const auto& input, Row& row) {
    const std::string_view text = row.cells.emplace_back(input.string_view());
    if (text.find('"') != std::string_view::npos) {
      std::string plain;
      for (size_t at = 0; at < text.size(); at += text[at] == '"' ? 2 : 1) {
        plain += text[at];
      }
      keep_as_last_cell(row, std::move(plain));
    }
  }
};

template <>
struct Action<Unclosed> {
  static void apply0(const Row& row) {
    fail(ErrorCode::damaged_file, "the quote that opens on line {} is never closed", row.line);
  }
};

template <typename Plain>
struct Action<Tail<Plain>> {
  static void apply(const auto& input, Row& row) {
    const std::string_view tail = without_trailing_blanks(input.string_view());
    // Two stray quotes would swallow the rows between them.
    if (!tail.empty() && row.cells.back().find_first_of("\r\n") != std::string_view::npos) {
      Action<Unclosed>::apply0(row);
    }
    if (!tail.empty()) {
      keep_as_last_cell(row, std::string(row.cells.back()).append(tail));
    }
  }
};

/// Returns how much of `text` the row takes.
template <char separator>
size_t parse_row(std::string_view text, Row& row) {
  memory_input<tracking_mode::lazy, eol::lf_crlf, const char*> input(text.data(), text.size(), "");
  parse<Line<Grammar<separator>>, Action>(input, row);
  return input.current() - text.data();
}

size_t parse_row(std::string_view text, char separator, Row& row) {
  switch (separator) {
    case ';':
      return parse_row<';'>(text, row);
    case '\t':
      return parse_row<'\t'>(text, row);
    case '|':
      return parse_row<'|'>(text, row);
    case ' ':
      return parse_row<' '>(text, row);
    default:
      return parse_row<','>(text, row);
  }
}

}  // namespace

size_t Row::filled_width() const {
  size_t width = cells.size();
  while (width > 0 && cells[width - 1].empty()) {
    --width;
  }
  return width;
}

bool RowReader::next(Row& row) {
  constexpr int64_t most_kept_bytes = 1 << 20;
  if (rest_.empty()) {
    return false;
  }
  row.line = line_;
  row.cells.clear();
  row.unescaped.clear();
  const std::string_view text = rest_.substr(0, parse_row(rest_, separator_, row));
  rest_.remove_prefix(text.size());
  const bool has_quotes = text.find('"') != std::string_view::npos;
  line_ += 1 + (has_quotes ? std::count(text.begin(), text.end() - 1, '\n') : 0);
  if (file_ != nullptr && rest_.data() - kept_from_ > most_kept_bytes) {
    file_->release({kept_from_, static_cast<size_t>(rest_.data() - kept_from_)});
    kept_from_ = rest_.data();
  }
  return true;
}

}  // namespace tenon::csv
