// Gather. Long runs that share their indices move whole, by the reference kernel. Otherwise a block
// of offsets is worked out first, so that each loop is a tight one.

#include "cpu/device/steps.h"
#include "cpu/indexing/offsets.h"
#include "primitives/reference.h"

namespace tenon::cpu {

Step prepare(const Machine& machine, const Gather& gather, const Operation& operation) {
  const Layout& indices = operation.inputs[1];
  const int64_t width = width_of(operation.output().type);
  const bool moves_runs = (indices.stride(-1) == 0 && indices.extent(-1) >= short_row) || width > 8;
  return {[=, &machine, &gather, &operation, &indices](const Launch& launch) {
    const Addresses addresses = launch.addresses;
    machine.for_ranges(
        operation.output().size(), moves_runs ? 0.5 : 6, [&](int64_t begin, int64_t end, int) {
          if (moves_runs) {
            return reference::run_part(gather, operation, addresses, begin, end);
          }
          Offsets offsets;
          for (; begin < end; begin += offset_block) {
            const int64_t count = std::min(offset_block, end - begin);
            find_offsets(operation.inputs[0], begin, count, offsets);
            add_all_indices(gather, indices, addresses.input<std::byte>(1), begin, count, offsets);
            fetch(width, addresses.input(0), offsets, count,
                  addresses.output<std::byte>() + begin * width);
          }
        });
  }};
}

}  // namespace tenon::cpu
