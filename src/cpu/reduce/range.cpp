// The least and the largest of one tensor, as a quantiser asks for them, in one pass.

#include "cpu/device/native_types.h"
#include "cpu/device/steps.h"

namespace tenon::cpu {
namespace {

constexpr int64_t extreme_parts = 16;

/// It does both operations while each piece is in the L1 cache.
Step prepare_long_extremes(const Machine& machine, std::array<Reduce::Kind, 2> kinds,
                           int64_t length) {
  const auto run = [=, &machine](const Launch& launch) {
    const auto extreme_of = [&](size_t index, const float* values, int64_t count) {
      return static_cast<float>(machine.kernels.reduce_row(kinds[index], values, count));
    };
    const auto* row = launch.addresses.input<float>(0);
    std::array<std::array<float, extreme_parts>, 2> partial{};
    const auto reduce_parts = [&](int64_t begin, int64_t end, int) {
      constexpr int64_t piece = 4096;
      for (int64_t part = begin; part < end; ++part) {
        const int64_t first = length * part / extreme_parts;
        const int64_t last = length * (part + 1) / extreme_parts;
        const auto seed = read_element<float>(row, first);
        std::array found = {seed, seed};
        for (int64_t start = first; start < last; start += piece) {
          for (size_t index = 0; index < kinds.size(); ++index) {
            const std::array both = {found[index],
                                     extreme_of(index, row + start, std::min(piece, last - start))};
            found[index] = extreme_of(index, both.data(), 2);
          }
        }
        partial[0][part] = found[0];
        partial[1][part] = found[1];
      }
    };
    machine.for_ranges(extreme_parts, static_cast<double>(length) / extreme_parts / 2,
                       reduce_parts);
    for (size_t index = 0; index < kinds.size(); ++index) {
      // The second operation's input and output follow the first's.
      *launch.addresses.output<float>(2 * index) =
          extreme_of(index, partial[index].data(), extreme_parts);
    }
  };
  return {.run = run, .operation_count = kinds.size()};
}

/// Null unless it takes the least or the largest of one long row of float32.
const Reduce* as_long_extreme(const Operation& operation) {
  const auto* reduce = std::get_if<Reduce>(&operation.primitive);
  const bool is_extreme = reduce != nullptr && (reduce->kind == Reduce::Kind::minimum ||
                                                reduce->kind == Reduce::Kind::maximum);
  return is_extreme && operation.output().type == ElementType::float32 &&
                 operation.output().size() == 1 && operation.inputs[0].size() >= 512 * extreme_parts
             ? reduce
             : nullptr;
}

}  // namespace

size_t add_range_step(const Machine& machine, const Region& region, Schedule& schedule) {
  if (region.operations.size() < 2) {
    return 0;
  }
  const PlannedOperation& first = region.operations[0];
  const PlannedOperation& second = region.operations[1];
  const Reduce* one = as_long_extreme(*first.operation);
  const Reduce* other = as_long_extreme(*second.operation);
  if (one == nullptr || other == nullptr || first.places[0] != second.places[0] ||
      first.operation->inputs != second.operation->inputs) {
    return 0;
  }
  schedule.add({reinterpret_cast<std::uintptr_t>(one), reinterpret_cast<std::uintptr_t>(other)},
               [&] {
                 return std::optional(prepare_long_extremes(machine, {one->kind, other->kind},
                                                            first.operation->inputs[0].size()));
               });
  return 2;
}

}  // namespace tenon::cpu
