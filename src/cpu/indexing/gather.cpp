// Gather. Long runs that share their indices move whole, by the reference kernel. Long runs of
// single indices take one loop. Otherwise a block of offsets is worked out first, so that each loop
// is a tight one.

#include "cpu/device/native_types.h"
#include "cpu/device/steps.h"
#include "cpu/indexing/offsets.h"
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
            for (int64_t column = 0; column < length; ++column) {
              for (int64_t row = 0; row < count; ++row) {
                write_element(output, row * length + column,
                              read_element<T>(data, offsets[row] + column * stride));
              }
            }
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
    for (int64_t i = 0; i < run.count; ++i, data += run.stride) {
      const auto index = read_element<int64_t>(own, i);
      const int64_t place = index + (size & index >> 63);
      if (static_cast<std::uint64_t>(place) >= static_cast<std::uint64_t>(size)) {
        fail_index(index, size);
      }
      write_element(output, i, read_element<T>(data, place * stride));
    }
  });
}

}  // namespace

Step prepare(const Machine& machine, const Gather& gather, const Operation& operation) {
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
