#pragma once

#include <cstdint>

namespace tenon {

/// The running total along each row of row-major [rows, length].
struct Scan {
  enum class Kind : std::uint8_t { sum, product, log_sum_exp };
  Kind kind = Kind::sum;
  /// An element is left out of its own total.
  bool exclusive = false;
  /// The totals run from the end of the row.
  bool reverse = false;
};

}  // namespace tenon
