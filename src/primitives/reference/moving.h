#pragma once

// What Copy, Gather and Scatter share. It is inline, since a run may be a single element.

#include <cstring>

#include "primitives/primitive.h"

namespace tenon::reference {

template <int64_t Width>
void copy_strided(const std::byte* source, Run from, std::byte* target, Run to) {
  for (int64_t i = 0; i < from.count; ++i) {
    std::memcpy(target + (to.offset + i * to.stride) * Width,
                source + (from.offset + i * from.stride) * Width, Width);
  }
}

[[gnu::always_inline]] inline void copy_run(int64_t width, const std::byte* source, Run from,
                                            std::byte* target, Run to) {
  if (from.count > 1 && from.stride == 1 && to.stride == 1) {
    std::memcpy(target + to.offset * width, source + from.offset * width, from.count * width);
  } else if (width == 4) {
    copy_strided<4>(source, from, target, to);
  } else if (width == 8) {
    copy_strided<8>(source, from, target, to);
  } else if (width == 1) {
    copy_strided<1>(source, from, target, to);
  } else if (width == 2) {
    copy_strided<2>(source, from, target, to);
  } else {
    copy_strided<16>(source, from, target, to);
  }
}

/// A constant need not be aligned.
template <typename Number>
Number read_unaligned(const std::byte* memory, int64_t place) {
  Number value = 0;
  std::memcpy(&value, memory + place * int64_t{sizeof value}, sizeof value);
  return value;
}

/// How far the indices of a Gather or Scatter at `place` move an element's place in the data.
template <typename Indexing>
[[gnu::always_inline]] inline int64_t indexed_offset(const Indexing& indexing,
                                                     ElementType index_type,
                                                     const std::byte* indices, int64_t place) {
  int64_t offset = 0;
  for (const auto& axis : indexing.axes) {
    const int64_t index = index_type == ElementType::int64
                              ? read_unaligned<int64_t>(indices, place)
                              : read_unaligned<std::int32_t>(indices, place);
    if (index < -axis.size || index >= axis.size) {
      fail_index(index, axis.size);
    }
    offset += (index < 0 ? index + axis.size : index) * axis.stride;
    place += indexing.index_stride;
  }
  return offset;
}

/// Calls visit(from, to) for each run of a Scatter's updates that share their indices, in order,
/// with the run of the output that it goes to. Two such runs of the output are the same or do not
/// overlap.
template <typename Visitor>
void for_each_update(const Scatter& scatter, const Operation& operation, Addresses addresses,
                     Visitor visit) {
  const Layout& updates = operation.inputs[0];
  const Layout& indices = operation.inputs[1];
  const Layout targets{updates.type, updates.shape, scatter.strides};
  const int64_t index_step = indices.stride(-1);
  const int64_t target_step = targets.stride(-1);
  const auto* index_memory = addresses.input<std::byte>(1);
  for_each_run(updates, 0, updates.size(), [&](int64_t position, Run row) {
    const int64_t first_index = indices.offset_at(position, indices.rank());
    const int64_t first_target = targets.offset_at(position, targets.rank());
    const int64_t count = index_step == 0 ? row.count : 1;
    for (int64_t i = 0; i < row.count; i += count) {
      const int64_t moved =
          indexed_offset(scatter, indices.type, index_memory, first_index + i * index_step);
      visit(Run{row.offset + i * row.stride, count, row.stride},
            Run{first_target + i * target_step + moved, count, target_step});
    }
  });
}

}  // namespace tenon::reference
