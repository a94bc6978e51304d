#include "primitives/index_map.h"

namespace tenon {
namespace {

/// The axis with the longest stride that fits in `distance`, or -1.
int64_t widest_axis_within(const Layout& space, int64_t distance) {
  int64_t widest = -1;
  for (int64_t axis = 0; axis < space.rank(); ++axis) {
    const int64_t stride = space.strides[axis];
    if (space.shape[axis] > 1 && stride > 0 && stride <= distance &&
        (widest < 0 || stride > space.strides[widest])) {
      widest = axis;
    }
  }
  return widest;
}

}  // namespace

bool IndexMap::add_axis(const Layout& walker, int64_t source, const Layout& space) {
  const int64_t size = walker.shape[source];
  const int64_t stride = walker.strides[source];
  if (size == 1 || stride == 0) {
    axes_.push_back({size, source, 1, 0, 0});
    return true;
  }
  for (int64_t covered = 1; covered < size; covered *= axes_.back().size) {
    const int64_t distance = std::abs(stride) * covered;
    const int64_t target = widest_axis_within(space, distance);
    if (target < 0 || distance % space.strides[target] != 0) {
      return false;
    }
    const int64_t step = distance / space.strides[target];
    const int64_t rest = size / covered;
    const int64_t part = std::min(rest, ceil_div(space.shape[target], step));
    if (part == 1 || rest % part != 0) {
      return false;
    }
    axes_.push_back({part, source, covered, target, stride < 0 ? -step : step});
  }
  return true;
}

std::optional<IndexMap> IndexMap::find(const Placed& walker, const Placed& space) {
  IndexMap map;
  map.walker_shape_ = walker.layout.shape;
  map.origin_.assign(space.layout.rank(), 0);
  for (int64_t distance = walker.offset - space.offset; distance != 0;) {
    const int64_t axis = widest_axis_within(space.layout, distance);
    if (axis < 0) {
      return std::nullopt;
    }
    map.origin_[axis] = distance / space.layout.strides[axis];
    distance %= space.layout.strides[axis];
  }
  for (int64_t source = walker.layout.rank() - 1; source >= 0; --source) {
    if (!map.add_axis(walker.layout, source, space.layout)) {
      return std::nullopt;
    }
  }
  std::ranges::reverse(map.axes_);
  // No step may carry over from one axis of the space into the next.
  for (int64_t target = 0; target < space.layout.rank(); ++target) {
    int64_t first = map.origin_[target];
    int64_t last = first;
    for (const Axis& axis : map.axes_) {
      const int64_t reach = axis.target == target ? (axis.size - 1) * axis.target_step : 0;
      (reach < 0 ? first : last) += reach;
    }
    if (first < 0 || last >= space.layout.shape[target]) {
      return std::nullopt;
    }
  }
  return map;
}

Placed IndexMap::gather(const Placed& operand) const {
  const Shape& strides = operand.layout.strides;
  Placed result{{operand.layout.type}, operand.offset};
  for (size_t target = 0; target < origin_.size(); ++target) {
    result.offset += origin_[target] * strides[target];
  }
  for (const Axis& axis : axes_) {
    result.layout.shape.push_back(axis.size);
    result.layout.strides.push_back(
        axis.target_step == 0 ? 0 : axis.target_step * strides[axis.target]);
  }
  return result;
}

std::optional<Placed> IndexMap::gather_whole(const Placed& operand) const {
  const Placed parts = gather(operand);
  Placed whole{{operand.layout.type, walker_shape_, walker_shape_}, parts.offset};
  for (size_t index = 0; index < axes_.size(); ++index) {
    if (axes_[index].source_step == 1) {
      whole.layout.strides[axes_[index].source] = parts.layout.strides[index];
    }
  }
  return split(whole.layout).strides == parts.layout.strides ? std::optional(whole) : std::nullopt;
}

Layout IndexMap::split(const Layout& operand) const {
  Layout result{operand.type};
  for (const Axis& axis : axes_) {
    result.shape.push_back(axis.size);
    result.strides.push_back(operand.strides[axis.source] * axis.source_step);
  }
  return result;
}

}  // namespace tenon
