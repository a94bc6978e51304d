#include "formats/csv/columns.h"

#include <array>
#include <limits>

#include "base/numeric/elements.h"
#include "base/shape.h"
#include "base/text/number_text.h"
#include "base/text/text.h"
#include "formats/csv/cells.h"
#include "formats/csv/header.h"

namespace tenon::csv {
namespace {

using enum ElementType;

[[noreturn]] void reject_cell(const Row& row, size_t column, std::string_view complaint) {
  reject("{} in column {} of line {} {}", in_quotes(row.cells[column].substr(0, 100)), column + 1,
         row.line, complaint);
}

template <typename Number>
bool reads_whole(std::string_view text, Number& number) {
  const auto [end, error] = read_number(text, number);
  return error == std::errc() && end == text.data() + text.size();
}

/// The same for a number with a decimal comma and no other mark.
bool reads_with_comma(std::string_view text, double& number) {
  std::array<char, 32> copy{};
  if (text.size() > copy.size() || text.find('.') != std::string_view::npos) {
    return false;
  }
  std::ranges::replace_copy(text, copy.begin(), ',', '.');
  return reads_whole({copy.data(), text.size()}, number);
}

template <typename Wide>
Wide parse_as(const std::string& number, ElementType type) {
  return elements_of<Wide>(parse_numbers(Tensor::from_strings({}, std::vector{number}), type))[0];
}

bool holds(ElementType type, int64_t number) {
  const int bits = type == boolean ? 1 : bits_of(type);
  if (is_signed_integer(type)) {
    return number >> (bits - 1) == number >> 63;
  }
  return number >> std::min(bits, 63) == 0;
}

}  // namespace

void NumberReader::note_mark(const Row& row, size_t column) {
  const std::string_view cell = row.cells[column];
  const char mark =
      cell.find_first_of(".,") == std::string_view::npos ? '\0' : decimal_mark_of(cell);
  if (mark != 0 && mark_ != 0 && mark != mark_) {
    reject("it mixes decimal points and decimal commas, as {} on line {} shows", in_quotes(cell),
           row.line);
  }
  mark_ = mark != 0 ? mark : mark_;
}

void NumberReader::look_ahead_for_mark(Row row) {
  has_looked_ahead_ = true;
  RowReader ahead = rows_;
  do {
    for (const size_t column : columns_) {
      if (column < row.cells.size()) {
        note_mark(row, column);
      }
    }
  } while (mark_ == 0 && ahead.next(row));
}

std::string NumberReader::text_of(const Row& row, size_t column) {
  const std::string_view cell = row.cells[column];
  note_mark(row, column);
  const bool is_unclear = mark_ == 0 && as_number(cell, '.') != as_number(cell, ',');
  if (is_unclear && !has_looked_ahead_) {
    look_ahead_for_mark(row);
  }
  std::optional<std::string> text = as_number(cell, mark_ != 0 ? mark_ : '.');
  if (!text) {
    reject_cell(row, column, "is not a number");
  }
  // Those who write decimal commas separate with semicolons.
  if (is_unclear && mark_ == 0 &&
      (rows_.separator() == ';' || cell.find(',') != std::string_view::npos)) {
    reject_cell(row, column,
                "may have a decimal mark or a thousands mark. Save the numbers without the latter, "
                "and with commas between them.");
  }
  return std::move(*text);
}

double NumberReader::real(const Row& row, size_t column) {
  const std::string_view cell = row.cells[column];
  const bool takes_points = mark_ == '.' || (has_looked_ahead_ && rows_.separator() != ';');
  double number = 0;
  if (mark_ == ',' ? reads_with_comma(cell, number)
                   : (takes_points || cell.find('.') == std::string_view::npos) &&
                         reads_whole(cell, number)) {
    return number;
  }
  if (is_missing(cell)) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  const std::string text = text_of(row, column);
  return reads_whole(text, number) ? number : parse_as<double>(text, float64);
}

int64_t NumberReader::integer(const Row& row, size_t column, ElementType type) {
  int64_t number = 0;
  if (reads_whole(row.cells[column], number) && holds(type, number)) {
    return number;
  }
  std::string text = text_of(row, column);
  // pandas writes integers as 3.0 once a column has had a missing value.
  if (text.ends_with(".0")) {
    text.resize(text.size() - 2);
  }
  if (reads_whole(text, number) && holds(type, number)) {
    return number;
  }
  number = parse_as<int64_t>(text, type == uint64 ? uint64 : int64);
  const Tensor stored = make_tensor(type, {}, std::vector{number});
  if (elements_of<double>(stored)[0] != parse_as<double>(text, float64)) {
    reject_cell(row, column, fmt::format("is not a value of {}", name_of(type)));
  }
  return number;
}

TensorBuilder::TensorBuilder(const ValueInfo& input, std::vector<size_t> columns)
    : type_(input.type),
      columns_(std::move(columns)),
      shape_(row_shape(input, std::ssize(columns_))) {
  if (element_count(shape_) != std::ssize(columns_) || is_complex(type_)) {
    reject("a column cannot hold input {}, which is {}", in_quotes(input.name),
           input.description());
  }
  shape_.insert(shape_.begin(), 0);
}

void TensorBuilder::add(const Row& row, NumberReader& numbers) {
  constexpr size_t block_size = 1 << 16;
  ++shape_[0];
  const bool has_reals = is_float(type_);
  for (const size_t column : columns_) {
    if (has_reals) {
      reals_.push_back(numbers.real(row, column));
    } else if (type_ != string) {
      integers_.push_back(numbers.integer(row, column, type_));
    } else if (is_utf8(row.cells[column])) {
      strings_.add({row.cells[column]});
    } else {
      reject("line {} is not UTF-8; save the file as \"CSV UTF-8\"", row.line);
    }
  }
  if (reals_.size() + integers_.size() >= block_size) {
    close_block();
  }
}

void TensorBuilder::close_block() {
  blocks_.push_back(is_float(type_) ? make_tensor(type_, {std::ssize(reals_)}, reals_)
                                    : make_tensor(type_, {std::ssize(integers_)}, integers_));
  reals_.clear();
  integers_.clear();
}

Tensor TensorBuilder::finish() && {
  if (type_ == string) {
    return strings_.to_tensor(shape_);
  }
  close_block();
  Tensor tensor(type_, shape_);
  auto* end = static_cast<std::byte*>(tensor.data());
  for (Tensor& held : blocks_) {
    const Tensor block = std::move(held);
    end = std::copy_n(static_cast<const std::byte*>(block.data()), block.byte_size(), end);
  }
  return tensor;
}

}  // namespace tenon::csv
