#pragma once

namespace tenon {

/// Row-major [rows, length] to row-major int64 [rows, count]: where in its row each of the first
/// `count` elements in sorted order stands. A Gather fetches the elements themselves.
struct Sort {
  bool descending = false;
  /// Whether NaN comes before every number, or after.
  bool nan_first = false;
  /// Equal elements keep their order, unless this reverses it.
  bool later_first = false;
};

}  // namespace tenon
