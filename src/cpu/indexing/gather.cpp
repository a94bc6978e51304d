// Gather. Long runs that share their indices move whole, by the reference kernel. Long runs of
// single indices take one loop. Otherwise a block of offsets is worked out first, so that each loop
// is a tight one.

#include "cpu/device/native_types.h"
#include "cpu/device/steps.h"
#include "cpu/indexing/offsets.h"
#include "cpu/indexing/turned_rows.h"
#include "primitives/reference.h"

namespace tenon::cpu {
namespace {

using Part = void (*)(const Gather&, const Operation&, Addresses, int64_t begin, int64_t end);

constexpr int64_t shortest_single_loop = 32;

void gather_by_blocks(const Gather& gather, const Operation& operation, Addresses addresses,
                      int64_t begin, int64_t end) {
  const int64_t width = width_of(operation.output().type);
  Offsets offsets;
  for (; begin < end; begin += offset_block) {
    const int64_t count = std::min(offset_block, end - begin);
    find_offsets(operation.inputs[0], begin, count, offsets);
    add_all_indices(gather, operation.inputs[1], addresses.input<std::byte>(1), begin, count,
                    offsets);
    fetch(width, addresses.input(0), offsets, count, addresses.output<std::byte>() + begin * width);
  }
}

template <typename T>
void fetch_rows(const T* data, const Offsets& offsets, int64_t count, int64_t length,
                int64_t stride, T* output) {
  // Two moves, which may overlap, take a row of up to twice their size.
  const auto by_pairs = [&]<int64_t Size>() {
    for (int64_t row = 0; row < count; ++row, output += length) {
      std::memcpy(output, data + offsets[row], Size * sizeof(T));
      std::memcpy(output + length - Size, data + offsets[row] + length - Size, Size * sizeof(T));
    }
  };
  if (stride == 1 && length >= 2 && length <= 8) {
    return length <= 4 ? by_pairs.template operator()<2>() : by_pairs.template operator()<4>();
  }
  for (int64_t column = 0; column < length; ++column, data += stride, ++output) {
    for (int64_t row = 0; row < count; ++row) {
      write_element(output, row * length, read_element<T>(data, offsets[row]));
    }
  }
}

/// Short rows of the data that share an index have one offset.
template <typename T>
Step prepare_short_rows(const Machine& machine, const Gather& gather, const Operation& operation) {
  const int64_t length = operation.inputs[1].extent(-1);
  const int64_t stride = operation.inputs[0].stride(-1);
  Layout rows = operation.inputs[0];
  Layout indices = operation.inputs[1];
  rows.shape.back() = 1;
  indices.shape.back() = 1;
  merge_axes({&rows, &indices});
  return {[=, &machine, &gather](const Launch& launch) {
    const T* data = launch.addresses.input<T>(0);
    machine.for_ranges(
        rows.size(), static_cast<double>(10 + length), [&](int64_t begin, int64_t end, int) {
          Offsets offsets;
          for (; begin < end; begin += offset_block) {
            const int64_t count = std::min(offset_block, end - begin);
            find_offsets(rows, begin, count, offsets);
            add_all_indices(gather, indices, launch.addresses.input<std::byte>(1), begin, count,
                            offsets);
            T* output = launch.addresses.output<T>() + begin * length;
            const auto bytes = static_cast<int64_t>(length * sizeof(T));
            if (stride == 1 && bytes >= 16) {
              for (int64_t row = 0; row < count; ++row) {
                copy_short_row(reinterpret_cast<const std::byte*>(data + offsets[row]),
                               reinterpret_cast<std::byte*>(output + row * length), bytes);
              }
              continue;
            }
            fetch_rows(data, offsets, count, length, stride, output);
          }
        });
  }};
}

/// For one indexed axis, and int64 indices that lie side by side.
template <typename T>
void gather_along_rows(const Gather& gather, const Operation& operation, Addresses addresses,
                       int64_t begin, int64_t end) {
  const Layout& indices = operation.inputs[1];
  for_each_run(operation.inputs[0], begin, end, [&](int64_t position, Run run) {
    const auto [size, stride] = gather.axes[0];
    const int64_t* own = addresses.input<int64_t>(1) + indices.offset_at(position, indices.rank());
    const T* data = addresses.input<T>(0) + run.offset;
    T* output = addresses.output<T>() + position;
    // The fewer instructions an element takes, the more cache misses overlap.
    const auto walk = [&](auto offset_of) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < run.count; ++i) {
        auto place = read_element<int64_t>(own, i);
        if (static_cast<std::uint64_t>(place) >= static_cast<std::uint64_t>(size)) [[unlikely]] {
          if (place < -size || place >= size) {
            fail_index(place, size);
          }
          place += size;
        }
        write_element(output, i, read_element<T>(data, offset_of(i, place)));
      }
    };
    if (stride == 1 && run.stride == 0) {
      walk([](int64_t, int64_t place) { return place; });
    } else {
      walk([&](int64_t i, int64_t place) { return i * run.stride + place * stride; });
    }
  });
}

/// For the same places of many rows.
std::optional<Step> prepare_columns(const Machine& machine, const Gather& gather,
                                    const Operation& operation) {
  const Layout& data = operation.inputs[0];
  const Layout& indices = operation.inputs[1];
  if (data.rank() != 2 || gather.axes.size() != 1 || gather.axes[0].stride != 1 ||
      gather.axes[0].size == 0 || data.strides[1] != 0 || indices.strides[0] != 0) {
    return std::nullopt;
  }
  const TurnedRows turned{width_of(data.type), data.shape[0], data.strides[0], gather.axes[0].size,
                          data.shape[1]};
  if (!turned.pays(1)) {
    return std::nullopt;
  }
  static_assert(TurnedRows::piece <= offset_block);
  const Layout list{indices.type, {indices.shape[1]}, {indices.strides[1]}};
  return turned.prepare(machine, 1,
                        [=](Addresses addresses, const std::byte* lines, int64_t first,
                            int64_t count, std::byte* results) {
                          constexpr int64_t line = TurnedRows::line_bytes;
                          Offsets offsets;
                          std::fill_n(offsets.begin(), count, 0);
                          add_indices(list, addresses.input<std::byte>(1), first, count,
                                      turned.length, line, offsets);
                          for (int64_t i = 0; i < count; ++i) {
                            std::memcpy(results + i * line, lines + offsets[i], line);
                          }
                        });
}

}  // namespace

Step prepare(const Machine& machine, const Gather& gather, const Operation& operation) {
  if (std::optional<Step> step = prepare_columns(machine, gather, operation)) {
    return std::move(*step);
  }
  const Layout& indices = operation.inputs[1];
  const int64_t width = width_of(operation.output().type);
  Part part = gather_by_blocks;
  double cycles = 6;
  const bool has_short_rows =
      indices.rank() > 1 &&
      (indices.extent(-1) < short_row ||
       (operation.inputs[0].stride(-1) == 1 && indices.extent(-1) * width <= most_short_bytes));
  if ((indices.stride(-1) == 0 && !has_short_rows) || width > 8) {
    part = reference::run_part;
    cycles = 0.5;
  } else if (indices.stride(-1) == 0) {
    return with_bits_of_width(width, []<typename T>(T) { return prepare_short_rows<T>; })(
        machine, gather, operation);
  } else if (gather.axes.size() == 1 && indices.type == ElementType::int64 &&
             indices.stride(-1) == 1 && indices.extent(-1) >= shortest_single_loop) {
    part = with_bits_of_width(width, []<typename T>(T) -> Part { return gather_along_rows<T>; });
    cycles = 3;
  }
  return {[=, &machine, &gather, &operation](const Launch& launch) {
    machine.for_ranges(operation.output().size(), cycles, [&](int64_t begin, int64_t end, int) {
      part(gather, operation, launch.addresses, begin, end);
    });
  }};
}

}  // namespace tenon::cpu
