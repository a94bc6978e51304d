#include "cpu/indexing/offsets.h"

#include "cpu/device/native_types.h"
#include "cpu/indexing/plane.h"

namespace tenon::cpu {
namespace {

/// Calls visit(position, run, spacing): the run's elements have positions `spacing` apart. Short
/// rows are walked down their columns.
template <typename Visitor>
void for_each_line(const Layout& layout, int64_t begin, int64_t end, Visitor visit) {
  const auto along_rows = [&](int64_t first, int64_t last) {
    for_each_run(layout, first, last, [&](int64_t position, Run run) { visit(position, run, 1); });
  };
  if (layout.rank() < 2 || layout.extent(-1) >= short_row || layout.extent(-2) < short_row) {
    return along_rows(begin, end);
  }
  const int64_t length = layout.extent(-1);
  int64_t row = ceil_div(begin, length);
  along_rows(begin, std::min(row * length, end));
  for (const int64_t end_row = end / length; row < end_row;) {
    const int64_t rows = std::min(end_row - row, layout.extent(-2) - row % layout.extent(-2));
    const int64_t offset = layout.offset_at(row, layout.rank() - 1);
    for (int64_t column = 0; column < length; ++column) {
      visit(row * length + column,
            Run{offset + column * layout.stride(-1), rows, layout.stride(-2)}, length);
    }
    row += rows;
  }
  along_rows(row * length, end);
}

template <typename T>
void copy_lines(const Layout& layout, const void* memory, int64_t begin, int64_t count,
                void* buffer) {
  for_each_line(layout, begin, begin + count, [&](int64_t position, Run run, int64_t spacing) {
    T* target = static_cast<T*>(buffer) + (position - begin);
    if (spacing == 1 && run.stride == 1) {
      std::memcpy(target, static_cast<const T*>(memory) + run.offset, run.count * sizeof(T));
    } else if (spacing == 1 && run.stride == 0) {
      std::fill_n(target, run.count, read_element<T>(memory, run.offset));
    } else {
      for (int64_t i = 0; i < run.count; ++i) {
        target[i * spacing] = read_element<T>(memory, run.offset + i * run.stride);
      }
    }
  });
}

void copy_elements(const Layout& layout, const void* memory, int64_t begin, int64_t count,
                   void* buffer) {
  with_bits_of_width(width_of(layout.type), []<typename T>(T) { return copy_lines<T>; })(
      layout, memory, begin, count, buffer);
}

template <typename Index>
void add_as(const void* indices, int64_t count, int64_t size, int64_t stride, Offsets& offsets) {
  for (int64_t i = 0; i < count; ++i) {
    const int64_t index = read_element<Index>(indices, i);
    const int64_t place = index + (index < 0 ? size : 0);
    if (static_cast<std::uint64_t>(place) >= static_cast<std::uint64_t>(size)) {
      fail_index(index, size);
    }
    offsets[i] += place * stride;
  }
}

}  // namespace

void find_offsets(const Layout& layout, int64_t begin, int64_t count, Offsets& offsets) {
  for_each_line(layout, begin, begin + count, [&](int64_t position, Run run, int64_t spacing) {
    int64_t* target = offsets.data() + (position - begin);
    if (spacing == 1) {
      for (int64_t i = 0; i < run.count; ++i, run.offset += run.stride) {
        target[i] = run.offset;
      }
      return;
    }
    for (int64_t i = 0; i < run.count; ++i) {
      target[i * spacing] = run.offset + i * run.stride;
    }
  });
}

void add_indices(const Layout& indices, const std::byte* memory, int64_t begin, int64_t count,
                 int64_t size, int64_t stride, Offsets& offsets) {
  Offsets buffer;
  const void* values = contiguous(indices, memory, begin, count, buffer.data());
  (indices.type == ElementType::int64 ? add_as<int64_t> : add_as<std::int32_t>)(values, count, size,
                                                                                stride, offsets);
}

void fetch(int64_t width, const void* source, const Offsets& offsets, int64_t count, void* target) {
  with_bits_of_width(width, [&]<typename T>(T) {
    for (int64_t i = 0; i < count; ++i) {
      write_element(target, i, read_element<T>(source, offsets[i]));
    }
    return true;
  });
}

const void* contiguous(const Layout& layout, const void* memory, int64_t begin, int64_t count,
                       void* buffer) {
  const int64_t width = width_of(layout.type);
  if (layout.rank() == 1 && layout.strides[0] == 1) {
    return static_cast<const std::byte*>(memory) + begin * width;
  }
  if (layout.rank() > 1 && layout.stride(-1) == 1 &&
      (begin % layout.extent(-1) + count <= layout.extent(-1) || layout.is_row_major())) {
    return static_cast<const std::byte*>(memory) + layout.offset_at(begin, layout.rank()) * width;
  }
  copy_elements(layout, memory, begin, count, buffer);
  return buffer;
}

void copy_rows(const Kernels& kernels, const Layout& layout, const void* memory, int64_t begin,
               int64_t count, void* buffer) {
  const int64_t width = width_of(layout.type);
  const int64_t length = layout.extent(-1);
  auto* target = static_cast<std::byte*>(buffer);
  int64_t row = begin / length;
  for (int64_t column = begin - row * length; count > 0; column = 0) {
    const int64_t columns = std::min(count, length - column);
    const int64_t rows =
        columns < length ? 1
                         : std::min(count / length, layout.extent(-2) - row % layout.extent(-2));
    const int64_t offset = layout.offset_at(row, layout.rank() - 1) + column * layout.stride(-1);
    copy_plane(kernels, width, static_cast<const std::byte*>(memory) + offset * width, target,
               {rows, layout.stride(-2), length}, {columns, layout.stride(-1), 1});
    row += rows;
    count -= rows * columns;
    target += rows * columns * width;
  }
}

}  // namespace tenon::cpu
