#include "primitives/layout.h"

namespace tenon {

Layout Layout::row_major(ElementType type, Shape shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (int64_t axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride = checked_multiply(stride, std::max<int64_t>(shape[axis], 1));
  }
  return {type, std::move(shape), std::move(strides)};
}

bool Layout::is_row_major() const {
  int64_t expected = 1;
  for (int64_t axis = rank() - 1; axis >= 0; --axis) {
    if (shape[axis] != 1 && strides[axis] != expected) {
      return size() == 0;
    }
    expected *= shape[axis];
  }
  return true;
}

int64_t distinct_elements(const Layout& layout) {
  int64_t count = 1;
  for (int64_t axis = 0; axis < layout.rank(); ++axis) {
    count *= layout.packing == 0 && layout.strides[axis] == 0 ? 1 : layout.shape[axis];
  }
  return count;
}

void merge_axes(const std::vector<Layout*>& layouts) {
  Shape shape = layouts[0]->shape;
  size_t kept = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) {
      continue;
    }
    const auto continues_previous = [&](const Layout* layout) {
      return layout->strides[kept - 1] == layout->strides[axis] * shape[axis];
    };
    if (kept > 0 && std::ranges::all_of(layouts, continues_previous)) {
      shape[kept - 1] *= shape[axis];
    } else {
      shape[kept++] = shape[axis];
    }
    for (Layout* layout : layouts) {
      layout->strides[kept - 1] = layout->strides[axis];
    }
  }
  shape.resize(kept);
  for (Layout* layout : layouts) {
    layout->strides.resize(kept);
    layout->shape = shape;
    if (kept == 0) {
      layout->shape = {1};
      layout->strides = {1};
    }
  }
}

}  // namespace tenon
