// The model says how many columns there must be, or what they are called. So the file is read with
// each separator, and all the readings that suit the model must agree.

#include <cstring>

#include "base/elements.h"
#include "base/encodings.h"
#include "base/error.h"
#include "base/number_text.h"
#include "base/shape.h"
#include "base/text.h"
#include "inputs/csv_cells.h"
#include "inputs/formats.h"

namespace tenon {
namespace {

using csv::Row;
using enum ElementType;

template <typename... Arguments>
[[noreturn]] void reject(fmt::format_string<const Arguments&...> format,
                         const Arguments&... arguments) {
  throw_error(ErrorCode::invalid_argument, format, fmt::make_format_args(arguments...));
}

bool is_number(std::string_view cell) {
  return csv::as_number(cell, '.') || csv::as_number(cell, ',');
}

bool is_word(const std::string& cell) {
  return !csv::is_missing(cell) && !is_number(cell);
}

/// The sizes of one row of an input, with `columns` for a free one.
Shape row_shape(const ValueInfo& input, int64_t columns) {
  if (!input.shape) {
    return {columns};
  }
  Shape shape;
  for (size_t axis = 1; axis < input.shape->size(); ++axis) {
    const std::optional<int64_t> size = (*input.shape)[axis].size;
    shape.push_back(size ? *size : std::exchange(columns, 1));
  }
  return shape;
}

class Table {
 public:
  Table(std::vector<Row> rows, char separator) : rows_(std::move(rows)), separator_(separator) {}

  NamedTensors read(const std::vector<ValueInfo>& inputs) && {
    std::vector<std::vector<size_t>> columns = find_named_columns(inputs);
    if (columns.empty()) {
      columns.push_back(find_all_columns(inputs[0]));
    }
    if (rows_.empty()) {
      reject("it has no rows of data");
    }
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (inputs[index].type != string) {
        note_decimal_marks(columns[index]);
      }
    }
    NamedTensors tensors;
    for (size_t index = 0; index < inputs.size(); ++index) {
      tensors[inputs[index].name] = read_tensor(inputs[index], columns[index]);
    }
    return tensors;
  }

 private:
  /// Drops what comes before the data. Each row must have `width` cells, and any more are empty.
  void start_data(std::vector<Row>::iterator first, size_t width) {
    rows_.erase(rows_.begin(), first);
    for (const Row& row : rows_) {
      if (row.cells.size() < width || filled_width(row) > width) {
        reject("line {} has {} cells, where the table has {} columns", row.line, row.cells.size(),
               width);
      }
    }
  }

  static size_t filled_width(const Row& row) {
    size_t width = row.cells.size();
    while (width > 0 && row.cells[width - 1].empty()) {
      --width;
    }
    return width;
  }

  /// One column for each input, if a row names them all.
  std::vector<std::vector<size_t>> find_named_columns(const std::vector<ValueInfo>& inputs) {
    if (inputs.size() == 1 && element_count(row_shape(inputs[0], 1)) > 1) {
      return {};
    }
    size_t most_found = 0;
    const ValueInfo* lacking = inputs.data();
    for (auto row = rows_.begin(); row != rows_.end(); ++row) {
      std::vector<std::vector<size_t>> columns;
      const ValueInfo* absent = nullptr;
      for (const ValueInfo& input : inputs) {
        if (const std::optional<size_t> column = column_named(*row, input.name)) {
          columns.push_back({*column});
        } else {
          absent = &input;
        }
      }
      // A free width takes the whole table, even if a column has the input's name.
      if (absent == nullptr && (inputs.size() > 1 || element_count(row_shape(inputs[0], 2)) == 1)) {
        start_data(row + 1, filled_width(*row));
        return columns;
      }
      if (absent != nullptr && columns.size() > most_found) {
        most_found = columns.size();
        lacking = absent;
      }
    }
    if (inputs.size() > 1 || inputs[0].type == string) {
      reject("it needs a header with a column for each input, and has none for {}",
             in_quotes(lacking->name));
    }
    return {};
  }

  static std::optional<size_t> column_named(const Row& row, const std::string& name) {
    const bool is_exact = std::ranges::count(row.cells, name) > 0;
    std::optional<size_t> found;
    for (size_t column = 0; column < row.cells.size(); ++column) {
      const std::string& cell = row.cells[column];
      if (is_exact ? cell != name : csv::folded(cell) != csv::folded(name)) {
        continue;
      }
      if (found) {
        reject("line {} has two columns named {}", row.line, in_quotes(name));
      }
      found = column;
    }
    return found;
  }

  /// The header is the last row without a number that comes before the first without a word.
  std::vector<size_t> find_all_columns(const ValueInfo& input) {
    auto first = rows_.begin();
    for (auto row = first; row != rows_.end() && std::ranges::any_of(row->cells, is_word); ++row) {
      if (is_heading(*row)) {
        first = row + 1;
      }
    }
    size_t width = first == rows_.begin() ? 0 : filled_width(first[-1]);
    // Spaces split the words of a header too.
    width = separator_ == ' ' ? 0 : width;
    const bool has_header = width > 1;
    for (auto row = first; !has_header && row != rows_.end(); ++row) {
      width = std::max(width, filled_width(*row));
    }
    if (width == 1 && first != rows_.begin() && first[-1].cells[0].find(',') != std::string::npos) {
      reject("line {} has a comma, so it may head one column or several", first[-1].line);
    }
    // pandas writes its index as a column without a name.
    const size_t skipped = has_header && first[-1].cells[0].empty() ? 1 : 0;
    if (!has_header && first != rows_.end() && counts_columns(*first)) {
      reject("line {} only counts from 0, so it may be a header or data. Give the columns names.",
             first->line);
    }
    start_data(first, width);
    std::vector<size_t> columns;
    for (size_t column = skipped; column < width; ++column) {
      columns.push_back(column);
    }
    const int64_t needed = element_count(row_shape(input, std::ssize(columns)));
    if (!rows_.empty() && needed != std::ssize(columns)) {
      reject("it has {} columns, and input {} is {}, which takes {}", columns.size(),
             in_quotes(input.name), input.description(), needed);
    }
    return columns;
  }

  /// A title or a header. Numbers that another separator would have split are neither.
  static bool is_heading(const Row& row) {
    const auto has_letters = [](const std::string& cell) {
      return cell.find_first_not_of("0123456789.,;|+- \t") != std::string::npos;
    };
    return std::ranges::none_of(row.cells, is_number) &&
           std::ranges::any_of(row.cells, has_letters);
  }

  /// As pandas names columns that have no names.
  static bool counts_columns(const Row& row) {
    int64_t next = 0;
    for (const std::string& cell : row.cells) {
      if (!cell.empty() && cell != std::to_string(next)) {
        return false;
      }
      next += cell.empty() ? 0 : 1;
    }
    return next > 2;
  }

  void note_decimal_marks(const std::vector<size_t>& columns) {
    for (const Row& row : rows_) {
      for (const size_t column : columns) {
        const std::string& cell = row.cells[column];
        const char mark = csv::decimal_mark_of(cell);
        if (mark != 0 && mark_ != 0 && mark != mark_) {
          reject("it mixes decimal points and decimal commas, as {} on line {} shows",
                 in_quotes(cell), row.line);
        }
        mark_ = mark != 0 ? mark : mark_;
      }
    }
  }

  std::string number_in(const Row& row, size_t column, ElementType type) const {
    const std::string& cell = row.cells[column];
    const auto complain = [&](std::string_view complaint) {
      reject("{} in column {} of line {} {}", in_quotes(cell), column + 1, row.line, complaint);
    };
    if (csv::is_missing(cell) && is_float(type)) {
      return "nan";
    }
    const std::optional<std::string> text = csv::as_number(cell, mark_ != 0 ? mark_ : '.');
    if (!text) {
      complain("is not a number");
    }
    // Those who write decimal commas separate with semicolons.
    if (mark_ == 0 && (separator_ == ';' || cell.find(',') != std::string::npos) &&
        text != csv::as_number(cell, ',')) {
      complain(
          "may have a decimal mark or a thousands mark. Save the numbers without the latter, "
          "and with commas between them.");
    }
    if (!is_float(type) && !holds(type, text.value())) {
      complain(fmt::format("is not a value of {}", name_of(type)));
    }
    return text.value();
  }

  static bool holds(ElementType type, const std::string& number) {
    const Tensor text = Tensor::from_strings({}, std::vector{number});
    const Tensor stored = from_text(text, type);
    return elements_of<double>(stored) == elements_of<double>(parse_numbers(text, float64));
  }

  static Tensor from_text(const Tensor& text, ElementType type) {
    return is_float(type)
               ? make_tensor(type, text.shape(), elements_of<double>(parse_numbers(text, float64)))
               : make_tensor(
                     type, text.shape(),
                     elements_of<int64_t>(parse_numbers(text, type == uint64 ? uint64 : int64)));
  }

  Tensor read_tensor(const ValueInfo& input, const std::vector<size_t>& columns) const {
    Shape shape = row_shape(input, std::ssize(columns));
    if (element_count(shape) != std::ssize(columns) || is_complex(input.type)) {
      reject("a column cannot hold input {}, which is {}", in_quotes(input.name),
             input.description());
    }
    shape.insert(shape.begin(), std::ssize(rows_));
    std::vector<std::string> cells;
    for (const Row& row : rows_) {
      for (const size_t column : columns) {
        cells.push_back(input.type == string ? row.cells[column]
                                             : number_in(row, column, input.type));
        if (!is_utf8(cells.back())) {
          reject("line {} is not UTF-8; save the file as \"CSV UTF-8\"", row.line);
        }
      }
    }
    const Tensor text = Tensor::from_strings(shape, cells);
    return input.type == string ? text : from_text(text, input.type);
  }

  std::vector<Row> rows_;
  char separator_;
  /// 0 if no cell tells.
  char mark_ = 0;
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

NamedTensors parse_csv(std::string_view bytes, const std::vector<ValueInfo>& inputs) {
  const std::string text = decode_text(bytes);
  if (text.find('\0') != std::string::npos) {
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
      other = Table(csv::split_rows(text, separators[index]), separators[index]).read(inputs);
    } catch (const Error& error) {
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
