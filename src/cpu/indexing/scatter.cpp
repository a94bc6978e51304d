// Scatter. Every thread walks all the updates in order, and applies those that fall in its own part
// of the output. So no two threads meet, and the result is that of one thread.

#include <cmath>

#include "cpu/device/steps.h"
#include "primitives/reference/moving.h"

namespace tenon::cpu {
namespace {

using Kind = Scatter::Kind;

/// With shorter runs, the walk costs more than the work that threads would share.
constexpr int64_t shortest_shared_run = 32;

void combine_run(const Kernels& kernels, Kind kind, Addresses addresses, Run from, Run to) {
  const float* updates = addresses.input<float>(0) + from.offset;
  float* totals = addresses.output<float>() + to.offset;
  if (kind == Kind::sum && from.count > 1 && from.stride == 1 && to.stride == 1) {
    kernels.binary(Opcode::add, totals, updates, totals, from.count);
    return;
  }
  for (int64_t i = 0; i < from.count; ++i) {
    const float value = updates[i * from.stride];
    float& total = totals[i * to.stride];
    if (kind == Kind::sum) {
      total += value;
    } else if (kind == Kind::product) {
      total *= value;
    } else if (std::isnan(value) || (kind == Kind::minimum ? value < total : value > total)) {
      total = value;
    }
  }
}

}  // namespace

Step prepare(const Machine& machine, const Scatter& scatter, const Operation& operation) {
  const Layout& updates = operation.inputs[0];
  if (scatter.kind == Kind::mean ||
      (scatter.kind != Kind::replace && updates.type != ElementType::float32)) {
    return reference_step(operation);
  }
  const auto cycles = static_cast<double>(updates.size());
  const bool has_long_runs =
      operation.inputs[1].stride(-1) == 0 && updates.extent(-1) >= shortest_shared_run;
  const int64_t parts = has_long_runs ? machine.threads_for(cycles) : 1;
  const int64_t width = width_of(updates.type);
  const int64_t part_size = ceil_div(operation.output().size(), parts);
  return {[=, &machine, &scatter, &operation](const Launch& launch) {
    machine.for_ranges(parts, cycles, [&](int64_t begin, int64_t end, int) {
      reference::for_each_update(scatter, operation, launch.addresses, [&](Run from, Run to) {
        if (to.offset < begin * part_size || to.offset >= end * part_size) {
          return;
        }
        if (scatter.kind == Kind::replace) {
          reference::copy_run(width, launch.addresses.input<std::byte>(0), from,
                              launch.addresses.output<std::byte>(), to);
        } else {
          combine_run(machine.kernels, scatter.kind, launch.addresses, from, to);
        }
      });
    });
  }};
}

}  // namespace tenon::cpu
