#pragma once

// Work that picks from the same places in every row. A cache line of rows is transposed at a time,
// so that what one index picks is a whole vector.

#include "cpu/device/machine.h"

namespace tenon::cpu {

struct TurnedRows {
  static constexpr int64_t line_bytes = 64;
  /// The most results of a row that one call makes.
  static constexpr int64_t piece = 256;

  /// From a line for each place of the rows, it makes one for each result from `first` on.
  using Pick = std::function<void(Addresses, const std::byte* lines, int64_t first, int64_t count,
                                  std::byte* results)>;

  /// The rows are the first input, and the results are the output, which is row-major.
  int64_t width;
  int64_t rows;
  int64_t stride;
  int64_t length;
  int64_t results;

  /// For `taps` picks to a result.
  bool pays(int64_t taps) const;
  Step prepare(const Machine& machine, int64_t taps, Pick pick) const;
};

}  // namespace tenon::cpu
