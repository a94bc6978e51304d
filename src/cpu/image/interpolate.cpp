#include "cpu/device/steps.h"
#include "cpu/indexing/turned_rows.h"

namespace tenon::cpu {

Step prepare(const Machine& machine, const Interpolate& /*interpolate*/,
             const Operation& operation) {
  const int64_t length = operation.inputs[0].shape[1];
  const int64_t taps = operation.inputs[1].shape[0];
  const int64_t size = operation.output().shape[1];
  const int64_t inner = operation.output().shape[2];
  if (const TurnedRows turned{sizeof(float), operation.output().shape[0], length, length, size};
      inner == 1 && turned.pays(taps)) {
    return turned.prepare(
        machine, taps,
        [=, &machine](Addresses addresses, const std::byte* lines, int64_t first, int64_t count,
                      std::byte* results) {
          machine.kernels.interpolate_rows({reinterpret_cast<const float*>(lines),
                                            TurnedRows::line_bytes / int64_t{sizeof(float)},
                                            {addresses.input<int64_t>(1) + first, size},
                                            addresses.input<float>(2) + first,
                                            taps,
                                            count,
                                            reinterpret_cast<float*>(results)});
        });
  }
  return {[=, &machine, &operation](const Launch& launch) {
    const Addresses addresses = launch.addresses;
    const auto cycles = static_cast<double>(taps * (8 + inner)) / 4;
    machine.for_ranges(operation.output().shape[0] * size, cycles,
                       [&](int64_t begin, int64_t end, int) {
                         for (int64_t outer = begin / size; outer * size < end; ++outer) {
                           const int64_t first = std::max<int64_t>(begin - outer * size, 0);
                           machine.kernels.interpolate_rows(
                               {addresses.input<float>(0) + outer * length * inner,
                                inner,
                                {addresses.input<int64_t>(1) + first, size},
                                addresses.input<float>(2) + first,
                                taps,
                                std::min(end - outer * size, size) - first,
                                addresses.output<float>() + (outer * size + first) * inner});
                         }
                       });
  }};
}

}  // namespace tenon::cpu
