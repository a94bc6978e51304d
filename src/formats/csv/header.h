#pragma once

// Where the data of a CSV file starts, and which columns each input takes.

#include "formats/csv/rows.h"
#include "tenon/session.h"

namespace tenon::csv {

struct TableLayout {
  /// Its line is 0 if there is none.
  Row header;
  /// The rows from this line on are data.
  int64_t first_line = 1;
  /// Each row has so many cells, and any more are empty.
  size_t width = 0;
  /// For each input.
  std::vector<std::vector<size_t>> columns{};
};

/// It reads only the first rows.
TableLayout find_layout(RowReader reader, const std::vector<ValueInfo>& inputs);

/// The sizes of one row of an input, with `columns` for a free one.
Shape row_shape(const ValueInfo& input, int64_t columns);

}  // namespace tenon::csv
