#pragma once

// Turns the cells of a CSV file's rows into tensors.

#include "base/text/string_list.h"
#include "formats/csv/rows.h"
#include "tenon/session.h"

namespace tenon::csv {

/// Reads the numbers of one table, which all have the same decimal mark.
class NumberReader {
 public:
  /// `rows` is the reader that gives the table's rows, and `columns` are all those with numbers.
  NumberReader(const RowReader& rows, std::vector<size_t> columns)
      : rows_(rows), columns_(std::move(columns)) {}

  /// NaN for a missing value.
  double real(const Row& row, size_t column);
  /// It must be one that `type` holds. A uint64 comes as its bit pattern.
  int64_t integer(const Row& row, size_t column, ElementType type);

 private:
  /// The cell as C writes a number.
  std::string text_of(const Row& row, size_t column);
  void note_mark(const Row& row, size_t column);
  /// For a cell such as 1.234: reads on until another one tells.
  void look_ahead_for_mark(Row row);

  const RowReader& rows_;
  std::vector<size_t> columns_;
  /// 0 while no cell has told.
  char mark_ = 0;
  bool has_looked_ahead_ = false;
};

/// Gathers the columns of one input.
class TensorBuilder {
 public:
  TensorBuilder(const ValueInfo& input, std::vector<size_t> columns);

  void add(const Row& row, NumberReader& numbers);
  Tensor finish() &&;

 private:
  /// Narrows the numbers that have gathered to the input's type.
  void close_block();

  ElementType type_;
  std::vector<size_t> columns_;
  /// Its first axis counts the rows so far.
  Shape shape_;
  StringList strings_;
  std::vector<double> reals_;
  std::vector<int64_t> integers_;
  std::vector<Tensor> blocks_;
};

}  // namespace tenon::csv
