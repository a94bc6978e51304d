#include "cpu/conv/window_walk.h"
#include "cpu/device/steps.h"

namespace tenon::cpu {

Step prepare(const Machine& machine, const Pool& pool, const Operation& operation) {
  return {[&](const Launch& launch) {
    const int64_t channels = operation.output().extent(-1);
    const bool is_maximum = pool.kind == Pool::Kind::maximum;
    const auto combine = [&](const Placement& window) {
      const int64_t counted =
          pool.kind == Pool::Kind::average ? std::ssize(window.pixels) : window.padded_count;
      machine.kernels.combine_rows(is_maximum ? Reduce::Kind::maximum : Reduce::Kind::sum,
                                   window.pixels, channels,
                                   is_maximum ? 1 : static_cast<float>(counted),
                                   launch.addresses.output<float>() + window.pixel * channels);
    };
    walk_windows(machine, pool.window, operation.inputs[0], launch.addresses.input<float>(0),
                 operation.output(), combine);
  }};
}

}  // namespace tenon::cpu
