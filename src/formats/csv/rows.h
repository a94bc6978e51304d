#pragma once

// Splits a CSV file into rows, one at a time and without copying their text.

#include <memory>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/os/mapped_file.h"
#include "base/types.h"

namespace tenon::csv {

struct Row {
  /// Where it starts, from 1.
  int64_t line = 0;
  /// Without their quotes, and without the spaces around them. A blank line has none.
  std::vector<std::string_view> cells{};
  /// The cells that had doubled quotes, which the file does not hold as they are meant.
  std::vector<std::shared_ptr<const std::string>> unescaped{};

  /// Without the empty cells at its end.
  size_t filled_width() const;
};

/// A copy reads on from the same place by itself.
class RowReader {
 public:
  /// If `text` lies in `file`, the pages that have been read are given back. With a space as the
  /// separator, a run of them is one.
  RowReader(std::string_view text, char separator, const MappedFile* file)
      : rest_(text), kept_from_(text.data()), separator_(separator), file_(file) {}

  /// False at the end.
  bool next(Row& row);
  char separator() const { return separator_; }

 private:
  std::string_view rest_;
  const char* kept_from_;
  char separator_;
  const MappedFile* file_;
  int64_t line_ = 1;
};

template <typename... Arguments>
[[noreturn]] void reject(fmt::format_string<const Arguments&...> format,
                         const Arguments&... arguments) {
  fail<Arguments...>(ErrorCode::invalid_argument, format, arguments...);
}

/// The table suits the model, but a row may or may not be data. No other separator can settle that.
class Doubt : public Error {
 public:
  Doubt(int64_t line, std::string_view why)
      : Error(ErrorCode::invalid_argument, fmt::format("line {} {}", line, why)) {}
};

}  // namespace tenon::csv
