#pragma once

// While a plan is made, every value is a view: a window with strides onto a buffer. Transposing,
// slicing, broadcasting and most reshaping only change the view, and cost nothing in a run.

#include <optional>

#include "primitives/layout.h"

namespace tenon {

/// A default View stands for an operand that is left out.
struct View : Layout {
  int buffer = -1;
  /// In elements.
  int64_t offset = 0;

  bool operator==(const View&) const = default;
};

/// Axes from the slowest in memory to the fastest.
using AxisOrder = std::vector<int64_t>;

AxisOrder row_major_order(int64_t rank);
/// For [batch, channels, spatial...]: the channels vary fastest.
AxisOrder channels_last_order(int64_t rank);
/// The order in which the view's axes lie in memory.
AxisOrder memory_order(const View& view);

/// Axis i of the result is axis order[i] of `view`.
View permute(const View& view, const AxisOrder& order);
/// Undoes permute().
View unpermute(const View& view, const AxisOrder& order);
/// Swaps the last two axes.
View transpose_matrices(View view);
View broadcast_to(const View& view, const Shape& shape);
View slice(View view, int64_t axis, int64_t start, int64_t count, int64_t step = 1);

/// The same elements under another shape; nothing if no strides can express that.
std::optional<View> try_reshape(const View& view, const Shape& shape);

/// The memory of a view without gaps, read as row-major `shape`.
View reinterpret(const View& dense, Shape shape);

}  // namespace tenon
