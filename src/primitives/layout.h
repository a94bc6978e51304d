#pragma once

#include <algorithm>
#include <initializer_list>
#include <vector>

#include "base/numeric/elements.h"
#include "base/shape.h"
#include "base/threads/interruption.h"

namespace tenon {

/// What the start of every buffer in a GPU's memory, and every offset in an arena, is a multiple
/// of. A GPU's fastest GEMMs want this much.
inline constexpr int64_t buffer_alignment = 256;

/// How an operand's elements lie in memory. Strides count elements, and may be zero (a broadcast)
/// or negative (a reversed slice).
struct Layout {
  /// `undefined` stands for an optional operand that is left out.
  ElementType type = ElementType::undefined;
  Shape shape{};
  Shape strides{};
  /// Not 0 for a weight that the back end has rearranged; the number is the back end's own, and
  /// the strides then mean nothing.
  int packing = 0;
  /// In an Operation: the power of two, up to buffer_alignment, that divides the operand's offset
  /// in bytes from the start of its buffer.
  int64_t alignment = 1;

  static Layout row_major(ElementType type, Shape shape);

  bool is_present() const { return type != ElementType::undefined; }
  int64_t rank() const { return std::ssize(shape); }
  int64_t size() const { return element_count(shape); }
  bool is_row_major() const;

  /// A negative axis counts from the end.
  int64_t extent(int64_t axis) const { return shape[axis < 0 ? axis + rank() : axis]; }
  int64_t stride(int64_t axis) const { return strides[axis < 0 ? axis + rank() : axis]; }

  /// The offset of the `index`-th position, in row-major order, of the first `axes` axes.
  int64_t offset_at(int64_t index, int64_t axes) const {
    int64_t offset = 0;
    for (int64_t axis = axes - 1; axis > 0; --axis) {
      offset += index % shape[axis] * strides[axis];
      index /= shape[axis];
    }
    return axes > 0 ? offset + index * strides[0] : 0;
  }

  bool operator==(const Layout&) const = default;
};

/// An element that is broadcast counts once.
int64_t distinct_elements(const Layout& layout);

/// Gives layouts of one shape the fewest axes (at least one) that visit the same elements in the
/// same order.
void merge_axes(const std::vector<Layout*>& layouts);

/// Calls visit(position, run) for the stretches of the last axis that cover the row-major positions
/// from `begin` to `end`. A long row comes in pieces, and a run may be stopped between any two.
template <typename Visitor>
void for_each_run(const Layout& layout, int64_t begin, int64_t end, Visitor visit) {
  const int64_t row_length = layout.shape.empty() ? 1 : layout.shape.back();
  const int64_t stride = layout.shape.empty() ? 1 : layout.strides.back();
  if (begin >= end) {
    return;
  }
  int64_t row = layout.rank() < 2 ? 0 : begin / row_length;
  int64_t column = begin - row * row_length;
  // Dividing is slow, so the place of a row is worked out anew only when its axis starts again.
  int64_t row_offset = 0;
  int64_t rows_left = 0;
  InterruptionPoll poll;
  for (; begin < end; ++row, --rows_left) {
    if (rows_left > 0) {
      row_offset += layout.stride(-2);
    } else if (layout.rank() >= 2) {
      row_offset = layout.offset_at(row, layout.rank() - 1);
      rows_left = layout.extent(-2) - (layout.rank() == 2 ? row : row % layout.extent(-2));
    }
    const int64_t count = std::min(row_length - column, end - begin);
    for (int64_t done = 0; done < count; done += InterruptionPoll::interval) {
      const int64_t piece = std::min(count - done, InterruptionPoll::interval);
      visit(begin + done, Run{row_offset + (column + done) * stride, piece, stride});
      poll.count(piece);
    }
    begin += count;
    column = 0;
  }
}

/// All of an operand's elements, in row-major order; none for an operand that is left out.
template <typename Wide>
CountedVector<Wide> read_all(const Layout& layout, const void* memory) {
  CountedVector<Wide> values(layout.is_present() ? layout.size() : 0);
  for_each_run(layout, 0, std::ssize(values), [&](int64_t position, Run run) {
    load_elements(layout.type, memory, run, values.data() + position);
  });
  return values;
}

template <typename Wide>
void write_all(const Layout& layout, void* memory, const CountedVector<Wide>& values) {
  for_each_run(layout, 0, std::ssize(values), [&](int64_t position, Run run) {
    store_elements(layout.type, memory, run, values.data() + position);
  });
}

}  // namespace tenon
