// Copy and Gather, which move elements without reading them as numbers.

#include <cstring>

#include "primitives/reference.h"

namespace tenon::reference {
namespace {

template <int64_t Width>
void copy_strided(const std::byte* source, Run from, std::byte* target, Run to) {
  for (int64_t i = 0; i < from.count; ++i) {
    std::memcpy(target + (to.offset + i * to.stride) * Width,
                source + (from.offset + i * from.stride) * Width, Width);
  }
}

void copy_run(int64_t width, const std::byte* source, Run from, std::byte* target, Run to) {
  if (from.stride == 1 && to.stride == 1) {
    std::memcpy(target + to.offset * width, source + from.offset * width, from.count * width);
  } else if (width == 1) {
    copy_strided<1>(source, from, target, to);
  } else if (width == 2) {
    copy_strided<2>(source, from, target, to);
  } else if (width == 4) {
    copy_strided<4>(source, from, target, to);
  } else if (width == 8) {
    copy_strided<8>(source, from, target, to);
  } else {
    copy_strided<16>(source, from, target, to);
  }
}

/// How far the indices at `place` move an element's place in the data.
int64_t indexed_offset(const Gather& gather, ElementType index_type, const void* indices,
                       int64_t place) {
  int64_t offset = 0;
  for (const Gather::IndexedAxis& axis : gather.axes) {
    int64_t index = 0;
    load_elements(index_type, indices, {place, 1}, &index);
    if (index < -axis.size || index >= axis.size) {
      fail_index(index, axis.size);
    }
    offset += (index < 0 ? index + axis.size : index) * axis.stride;
    place += gather.index_stride;
  }
  return offset;
}

}  // namespace

void run_part(const Copy& /*copy*/, const Operation& operation, Addresses addresses, int64_t begin,
              int64_t end) {
  const Layout& output = operation.output();
  const int64_t width = width_of(output.type);
  for_each_run(operation.inputs[0], begin, end, [&](int64_t position, Run from) {
    const Run to{output.offset_at(position, output.rank()), from.count, output.stride(-1)};
    copy_run(width, addresses.input<std::byte>(0), from, addresses.output<std::byte>(), to);
  });
}

void run_part(const Gather& gather, const Operation& operation, Addresses addresses, int64_t begin,
              int64_t end) {
  const Layout& indices = operation.inputs[1];
  const int64_t width = width_of(operation.output().type);
  for_each_run(operation.inputs[0], begin, end, [&](int64_t position, Run data) {
    const int64_t first_place = indices.offset_at(position, indices.rank());
    // Where a whole run shares its indices, as a row of an embedding does, it moves at once.
    const int64_t step = indices.stride(-1) == 0 ? data.count : 1;
    for (int64_t i = 0; i < data.count; i += step) {
      const int64_t moved = indexed_offset(gather, indices.type, addresses.input(1),
                                           first_place + i * indices.stride(-1));
      copy_run(width, addresses.input<std::byte>(0),
               {data.offset + i * data.stride + moved, step, data.stride},
               addresses.output<std::byte>(), {position + i, step});
    }
  });
}

}  // namespace tenon::reference
