// Copy and Gather, which move elements without reading them as numbers.

#include "primitives/reference.h"
#include "primitives/reference/moving.h"

namespace tenon::reference {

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
  const int64_t index_step = indices.stride(-1);
  const auto* source = addresses.input<std::byte>(0);
  const auto* index_memory = addresses.input<std::byte>(1);
  auto* target = addresses.output<std::byte>();
  for_each_run(operation.inputs[0], begin, end, [&](int64_t position, Run data) {
    const int64_t first_place = indices.offset_at(position, indices.rank());
    const auto place_of = [&](int64_t i) {
      return data.offset + i * data.stride +
             indexed_offset(gather, indices.type, index_memory, first_place + i * index_step);
    };
    // Where a whole run shares its indices, as a row of an embedding does, it moves at once.
    if (index_step == 0) {
      copy_run(width, source, {place_of(0), data.count, data.stride}, target,
               {position, data.count});
      return;
    }
    for (int64_t i = 0; i < data.count; ++i) {
      copy_run(width, source, {place_of(i), 1}, target, {position + i, 1});
    }
  });
}

}  // namespace tenon::reference
