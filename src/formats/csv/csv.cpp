// The model says how many columns there must be, or what they are called. So the file is read with
// each separator, and all the readings that suit the model must agree.

#include <cstring>

#include "base/text/encodings.h"
#include "base/text/text.h"
#include "base/threads/interruption.h"
#include "formats/csv/cells.h"
#include "formats/csv/columns.h"
#include "formats/csv/header.h"
#include "formats/input_files.h"

namespace tenon {
namespace {

using csv::Doubt;
using csv::reject;
using csv::Row;
using enum ElementType;

std::vector<size_t> number_columns(const csv::TableLayout& layout,
                                   const std::vector<ValueInfo>& inputs) {
  std::vector<size_t> columns;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (inputs[index].type != string) {
      std::ranges::copy(layout.columns[index], std::back_inserter(columns));
    }
  }
  return columns;
}

/// One reading of a file, with one separator.
class Table {
 public:
  Table(const csv::RowReader& rows, const std::vector<ValueInfo>& inputs)
      : inputs_(inputs),
        rows_(rows),
        layout_(csv::find_layout(rows, inputs)),
        numbers_(rows_, number_columns(layout_, inputs)),
        has_labels_(std::ranges::count(number_columns(layout_, inputs), 0) == 0),
        ignores_labels_(std::ranges::none_of(layout_.columns, [](const auto& columns) {
          return std::ranges::count(columns, 0) > 0;
        })) {}

  NamedTensors read() && {
    InterruptionPoll poll;
    for (Row row; rows_.next(row);) {
      poll.count(1 + std::ssize(row.cells));
      if (row.line >= layout_.first_line) {
        take(row);
      }
    }
    // Titles come from a spreadsheet, and so does a margin. pandas writes neither.
    if (empty_rows_ > 0 && layout_.header.line <= 1) {
      doubt_empty_cells(first_empty_line_, "ends");
    }
    if (builders_.empty()) {
      reject("it has no rows of data");
    }
    if (has_labels_ && (csv::names_a_total(last_label_) ||
                        (ignores_labels_ && csv::names_a_statistic(last_label_)))) {
      doubt_summary(last_line_, last_label_);
    }
    NamedTensors tensors;
    for (size_t index = 0; index < inputs_.size(); ++index) {
      tensors[inputs_[index].name] = std::move(builders_[index]).finish();
    }
    return tensors;
  }

 private:
  void take(const Row& row) {
    if (row.cells.empty()) {
      blank_line_ = blank_line_ > 0 ? blank_line_ : row.line;
      return;
    }
    const size_t filled = row.filled_width();
    if (row.cells.size() < layout_.width || filled > layout_.width) {
      reject("line {} has {} cells, where the table has {} columns", row.line, row.cells.size(),
             layout_.width);
    }
    const bool has_begun = !builders_.empty() || layout_.header.line > 0;
    const int64_t blank_line = std::exchange(blank_line_, 0);
    if (blank_line > 0 && layout_.width == 1 && has_begun) {
      throw Doubt(blank_line,
                  "is blank, which in a table of one column may be a missing value. Delete it, or "
                  "write NA.");
    }
    // Between rows of data, empty cells are missing values. Around them, they may be a margin.
    if (filled == 0 && layout_.width > 1) {
      if (!has_begun) {
        doubt_empty_cells(row.line, "starts");
      }
      first_empty_line_ = empty_rows_++ == 0 ? row.line : first_empty_line_;
      return;
    }
    for (; empty_rows_ > 0; --empty_rows_) {
      add({first_empty_line_, std::vector<std::string_view>(layout_.width)});
    }
    require_data(row);
    add(row);
  }

  void add(const Row& row) {
    for (size_t index = builders_.size(); index < inputs_.size(); ++index) {
      builders_.emplace_back(inputs_[index], layout_.columns[index]);
    }
    for (csv::TensorBuilder& builder : builders_) {
      builder.add(row, numbers_);
    }
  }

  void require_data(const Row& row) {
    if (layout_.width > 1 && row.cells == layout_.header.cells) {
      throw Doubt(row.line, "repeats the header, so it may not be data. Delete it.");
    }
    if (has_labels_) {
      if (ignores_labels_ && !is_count(row.cells[0]) && csv::names_a_total(row.cells[0])) {
        doubt_summary(row.line, row.cells[0]);
      }
      last_label_ = row.cells[0];
      last_line_ = row.line;
    }
  }

  static bool is_count(std::string_view label) {
    return label.find_first_not_of("0123456789") == std::string_view::npos;
  }

  [[noreturn]] static void doubt_empty_cells(int64_t line, std::string_view place) {
    throw Doubt(line, fmt::format("{} the table with empty cells, so it may be missing values or "
                                  "no row. Delete it, or write NA in a cell.",
                                  place));
  }

  [[noreturn]] static void doubt_summary(int64_t line, std::string_view label) {
    throw Doubt(
        line,
        fmt::format(
            "is labelled {}, so it may sum up the others. Delete it, or give it another label.",
            in_quotes(label)));
  }

  const std::vector<ValueInfo>& inputs_;
  csv::RowReader rows_;
  csv::TableLayout layout_;
  csv::NumberReader numbers_;
  /// The first column is not read as numbers, and then perhaps not at all.
  bool has_labels_;
  bool ignores_labels_;
  /// They are made with the first row.
  std::vector<csv::TensorBuilder> builders_;
  /// The first since the last row, or 0.
  int64_t blank_line_ = 0;
  /// The rows of empty cells since the last row with a value.
  int64_t empty_rows_ = 0;
  int64_t first_empty_line_ = 0;
  std::string last_label_;
  int64_t last_line_ = 0;
};

bool are_equal(const NamedTensors& first, const NamedTensors& second) {
  return std::ranges::equal(first, second, [](const auto& one, const auto& other) {
    const Tensor& left = one.second;
    const Tensor& right = other.second;
    return left.shape() == right.shape() &&
           (left.type() == string ? std::ranges::equal(left.strings(), right.strings())
                                  : std::memcmp(left.data(), right.data(), left.byte_size()) == 0);
  });
}

/// The separators that are worth trying: those that the last line has, the likeliest first.
std::string separators_in(std::string_view text) {
  text = text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
  const std::string_view line = text.substr(text.find_last_of("\r\n") + 1);
  std::string separators;
  for (const char separator : {'\t', ';', '|', ','}) {
    if (line.find(separator) != std::string_view::npos) {
      separators += separator;
    }
  }
  return separators;
}

}  // namespace

NamedTensors parse_csv(std::string_view bytes, const std::vector<ValueInfo>& inputs,
                       const MappedFile* file) {
  CountedVector<char> decoded;
  const std::string_view text = decode_text(bytes, decoded);
  if (text.substr(0, 1 << 16).find('\0') != std::string::npos) {
    reject("it is not text");
  }
  std::string separators = separators_in(text);
  const size_t evident = separators.size();
  // The others are tried only if those fail: the file may have one column, or spaces between them.
  for (const char separator : {',', ';', '\t', ' '}) {
    separators += separators.find(separator) == std::string::npos ? std::string(1, separator) : "";
  }
  std::optional<NamedTensors> reading;
  std::optional<Error> first_error;
  for (size_t index = 0; index < separators.size() && (!reading || index < evident); ++index) {
    std::optional<NamedTensors> other;
    try {
      other = Table({text, separators[index], file}, inputs).read();
    } catch (const Doubt& doubt) {
      if (!reading) {
        throw index >= evident ? first_error.value_or(doubt) : Error(doubt);
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_argument && error.code() != ErrorCode::damaged_file) {
        throw;
      }
      first_error = first_error.value_or(error);
    }
    if (reading && other && !are_equal(*reading, *other)) {
      reject("it can be read with more than one separator, such as {}; keep only one of them",
             in_quotes(separators.substr(index, 1)));
    }
    reading = reading ? reading : other;
  }
  if (!reading) {
    throw Error(first_error.value());
  }
  return *reading;
}

}  // namespace tenon
