#include "formats/csv/header.h"

#include <algorithm>

#include "base/shape.h"
#include "base/text/text.h"
#include "formats/csv/cells.h"

namespace tenon::csv {
namespace {

using Rows = std::span<const Row>;

/// Enough to reach well past any titles, and to show the table's width.
std::vector<Row> first_rows(RowReader& reader) {
  constexpr size_t most_rows = 1000;
  constexpr size_t most_cells = 20'000;
  constexpr size_t least_rows = 20;
  std::vector<Row> rows;
  size_t cells = 0;
  for (Row row; rows.size() < (cells < most_cells ? most_rows : least_rows) && reader.next(row);) {
    cells += row.cells.size();
    rows.push_back(row);
  }
  return rows;
}

bool is_empty(const Row& row) {
  return row.filled_width() == 0;
}

/// A title or a header. Numbers that another separator would have split are neither.
bool is_heading(const Row& row) {
  const auto has_letters = [](std::string_view cell) {
    return cell.find_first_not_of("0123456789.,;|+- \t") != std::string::npos && is_word(cell);
  };
  return std::ranges::none_of(row.cells, is_number) && std::ranges::any_of(row.cells, has_letters);
}

/// As pandas names columns that have no names. A lone 0 is more often data, unless floats follow.
bool counts_columns(const Row& row, Rows later) {
  int64_t count = 0;
  for (const std::string_view cell : row.cells) {
    if (!cell.empty() && cell != std::to_string(count++)) {
      return false;
    }
  }
  const auto next = std::ranges::find_if_not(later, is_empty);
  if (next == later.end()) {
    return count > 2;
  }
  const bool has_index = row.cells[0].empty();
  return count > 1 || has_index || next->cells[0].find_first_of(".,") != std::string::npos;
}

/// The rows that no empty one parts from what follows.
Rows last_paragraph(Rows rows) {
  const auto gap = std::find_if(rows.rbegin(), rows.rend(), is_empty);
  return rows.last(gap - rows.rbegin());
}

/// Right above the header, a row with the table's width and a number may be data.
void require_titles(Rows above, size_t width) {
  for (const Row& row : last_paragraph(above)) {
    if (row.filled_width() == width && std::ranges::any_of(row.cells, is_number)) {
      throw Doubt(row.line,
                  "may be data or a title. If it is a title, put a blank line below it; if not, "
                  "mend the row without numbers that follows it.");
    }
  }
}

std::optional<size_t> column_named(const Row& row, const std::string& name) {
  const bool is_exact = std::ranges::count(row.cells, name) > 0;
  const std::string wanted = folded(name);
  std::optional<size_t> found;
  for (size_t column = 0; column < row.cells.size(); ++column) {
    const std::string_view cell = row.cells[column];
    if (is_exact ? cell != name : folded(cell) != wanted) {
      continue;
    }
    if (found) {
      reject("line {} has two columns named {}", row.line, in_quotes(name));
    }
    found = column;
  }
  return found;
}

/// One column for each input, if a row names them all.
std::optional<TableLayout> find_named_columns(Rows rows, const std::vector<ValueInfo>& inputs) {
  // A free width takes the whole table, even if a column has the input's name.
  const bool takes_table = inputs.size() == 1 && element_count(row_shape(inputs[0], 2)) != 1;
  size_t most_found = 0;
  const ValueInfo* lacking = inputs.data();
  for (size_t index = 0; !takes_table && index < rows.size(); ++index) {
    const Row& row = rows[index];
    TableLayout layout{row, row.line + 1, row.filled_width()};
    const ValueInfo* absent = nullptr;
    for (const ValueInfo& input : inputs) {
      if (const std::optional<size_t> column = column_named(row, input.name)) {
        layout.columns.push_back({*column});
      } else {
        absent = &input;
      }
    }
    if (absent == nullptr) {
      // One name may be a cell of data by chance.
      require_titles(rows.first(inputs.size() == 1 ? index : 0), layout.width);
      return layout;
    }
    if (layout.columns.size() > most_found) {
      most_found = layout.columns.size();
      lacking = absent;
    }
  }
  const bool needs_names =
      inputs[0].type == ElementType::string && element_count(row_shape(inputs[0], 1)) <= 1;
  if (inputs.size() > 1 || needs_names) {
    reject("it needs a header with a column for each input, and has none for {}",
           in_quotes(lacking->name));
  }
  return std::nullopt;
}

/// How many rows there are up to the last heading before the data. That starts with a row of values
/// alone, or with a labelled one that has the width of the heading above and of the last row.
size_t count_heading_rows(Rows rows) {
  const auto last = std::find_if_not(rows.rbegin(), rows.rend(), is_empty);
  size_t count = 0;
  for (size_t index = 0; index < rows.size(); ++index) {
    const Row& row = rows[index];
    if (is_heading(row)) {
      count = index + 1;
    } else if (!is_empty(row) && (std::ranges::none_of(row.cells, is_word) ||
                                  (count > 0 && row.filled_width() == last->cells.size() &&
                                   row.cells.size() == rows[count - 1].cells.size()))) {
      break;
    }
  }
  return count;
}

/// The first heading that has a name for each column, and no such one in a later paragraph. All
/// that follows it is data, so a row of words there is an error and not a second title.
std::optional<size_t> find_header(Rows headings, size_t width) {
  std::optional<size_t> header;
  for (size_t index = headings.size(); index-- > 0;) {
    const Row& row = headings[index];
    if (header && is_empty(row)) {
      break;
    }
    const bool is_full =
        row.filled_width() == width && width > 0 &&
        std::count(row.cells.begin() + 1, row.cells.begin() + static_cast<int64_t>(width), "") == 0;
    header = is_full && is_heading(row) ? index : header;
  }
  return header;
}

TableLayout find_all_columns(Rows rows, char separator, const ValueInfo& input) {
  const size_t heading_rows = count_heading_rows(rows);
  TableLayout layout;
  for (const Row& row : rows.subspan(heading_rows)) {
    layout.width = std::max(layout.width, row.filled_width());
  }
  const std::optional<size_t> header = find_header(rows.first(heading_rows), layout.width);
  const size_t start = header ? *header + 1 : heading_rows;
  if (start > 0) {
    const Row& last = rows[start - 1];
    layout.first_line = last.line + 1;
    // Spaces split the words of a title too.
    if (header || (last.filled_width() > 1 && separator != ' ')) {
      layout.header = last;
      layout.width = last.filled_width();
    }
    if (layout.width == 1 && last.cells[0].find(',') != std::string::npos) {
      reject("line {} has a comma, so it may head one column or several", last.line);
    }
  }
  const Rows data = rows.subspan(start);
  const auto first = std::ranges::find_if_not(data, is_empty);
  const bool may_be_header = layout.header.line == 0 && first != data.end() &&
                             counts_columns(*first, {first + 1, data.end()});
  // pandas writes its index as a column without a name.
  const bool has_index = layout.header.line > 0 && layout.header.cells[0].empty();
  std::vector<size_t>& columns = layout.columns.emplace_back();
  for (size_t column = has_index ? 1 : 0; column < layout.width; ++column) {
    columns.push_back(column);
  }
  const int64_t needed = element_count(row_shape(input, std::ssize(columns)));
  if (may_be_header && (needed == std::ssize(columns) || first->cells[0].empty())) {
    throw Doubt(first->line,
                "only counts from 0, so it may be a header or data. Give the columns names.");
  }
  if (first != data.end() && needed != std::ssize(columns)) {
    reject("it has {} columns, and input {} is {}, which takes {}", columns.size(),
           in_quotes(input.name), input.description(), needed);
  }
  require_titles(rows.first(std::max<size_t>(start, 1) - 1), layout.width);
  return layout;
}

}  // namespace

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

TableLayout find_layout(RowReader reader, const std::vector<ValueInfo>& inputs) {
  const std::vector<Row> rows = first_rows(reader);
  std::optional<TableLayout> named = find_named_columns(rows, inputs);
  return named ? std::move(*named) : find_all_columns(rows, reader.separator(), inputs[0]);
}

}  // namespace tenon::csv
