#include "ops/framework/view.h"

#include <cstdlib>
#include <numeric>

namespace tenon {

AxisOrder row_major_order(int64_t rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder channels_last_order(int64_t rank) {
  AxisOrder order = row_major_order(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

AxisOrder memory_order(const View& view) {
  AxisOrder order = row_major_order(view.rank());
  std::ranges::sort(order, {},
                    [&](int64_t axis) { return std::pair(-std::abs(view.strides[axis]), axis); });
  return order;
}

View permute(const View& view, const AxisOrder& order) {
  View result = view;
  for (size_t axis = 0; axis < order.size(); ++axis) {
    result.shape[axis] = view.shape[order[axis]];
    result.strides[axis] = view.strides[order[axis]];
  }
  return result;
}

View unpermute(const View& view, const AxisOrder& order) {
  View result = view;
  for (size_t axis = 0; axis < order.size(); ++axis) {
    result.shape[order[axis]] = view.shape[axis];
    result.strides[order[axis]] = view.strides[axis];
  }
  return result;
}

View transpose_matrices(View view) {
  const int64_t last = view.rank() - 1;
  std::swap(view.shape[last], view.shape[last - 1]);
  std::swap(view.strides[last], view.strides[last - 1]);
  return view;
}

View broadcast_to(const View& view, const Shape& shape) {
  if (!view.is_present()) {
    return view;
  }
  View result{{view.type, shape, Shape(shape.size())}, view.buffer, view.offset};
  const int64_t added = result.rank() - view.rank();
  for (int64_t axis = std::max<int64_t>(0, -added); axis < view.rank(); ++axis) {
    if (view.shape[axis] == shape[added + axis]) {
      result.strides[added + axis] = view.strides[axis];
    }
  }
  return result;
}

View slice(View view, int64_t axis, int64_t start, int64_t count, int64_t step) {
  view.offset += count > 0 ? start * view.strides[axis] : 0;
  view.shape[axis] = count;
  view.strides[axis] *= count > 1 ? step : 1;
  return view;
}

std::optional<View> try_reshape(const View& view, const Shape& shape) {
  View result = reinterpret(view, shape);
  if (view.is_row_major()) {
    return result;
  }
  // Each merged axis is evenly spaced, so it can be cut into new axes; none may straddle two.
  Layout merged = view;
  merge_axes({&merged});
  int64_t source = merged.rank() - 1;
  int64_t covered = 1;
  for (int64_t axis = result.rank() - 1; axis >= 0; --axis) {
    if (covered == merged.shape[source] && source > 0) {
      --source;
      covered = 1;
    }
    result.strides[axis] = merged.strides[source] * covered;
    covered *= shape[axis];
    if (merged.shape[source] % covered != 0) {
      return std::nullopt;
    }
  }
  return result;
}

View reinterpret(const View& dense, Shape shape) {
  if (!dense.is_present()) {
    return dense;
  }
  return {Layout::row_major(dense.type, std::move(shape)), dense.buffer, dense.offset};
}

}  // namespace tenon
