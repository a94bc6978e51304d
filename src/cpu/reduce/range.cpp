// Both extremes are found in one pass. If a QuantizedGemm makes the tensor, it finds them in each
// block that it has finished.

#include "cpu/reduce/range.h"

#include <cmath>

#include "cpu/device/steps.h"
#include "cpu/gemm/packing.h"

namespace tenon::cpu {
namespace {

using Kinds = std::array<Reduce::Kind, 2>;

/// A NaN stays.
template <typename Order>
void extend(std::atomic<float>& extreme, float value, Order is_beyond) {
  float known = extreme.load(std::memory_order_relaxed);
  while ((std::isnan(value) || is_beyond(value, known)) &&
         !extreme.compare_exchange_weak(known, value, std::memory_order_relaxed)) {
  }
}

/// Each operation's input and output follow those of the one before.
void store_extremes(const SharedExtremes& extremes, Kinds kinds, const Launch& launch,
                    size_t first_output) {
  for (size_t index = 0; index < kinds.size(); ++index) {
    *launch.addresses.output<float>(first_output + 2 * index) = extremes.of(kinds[index]);
  }
}

Step prepare_extremes(const Machine& machine, Kinds kinds, int64_t length) {
  const auto run = [=, &machine](const Launch& launch) {
    SharedExtremes extremes;
    machine.for_ranges(length, 0.25, [&](int64_t begin, int64_t end, int) {
      const float* values = launch.addresses.input<float>(0) + begin;
      extremes.include(machine.kernels.find_extremes({values}, 1, end - begin));
    });
    store_extremes(extremes, kinds, launch, 0);
  };
  return {.run = run, .operation_count = 2};
}

Step prepare_gemm_with_extremes(const Machine& machine, const Operation& operation, Kinds kinds) {
  const auto watched = std::make_shared<Operation>(operation);
  // Requantizer takes a second output for a SharedExtremes.
  watched->outputs.emplace_back();
  const Step gemm = prepare(machine, std::get<QuantizedGemm>(watched->primitive), *watched);
  const auto run = [watched, gemm, kinds](const Launch& launch) {
    SharedExtremes extremes;
    const std::array outputs = {launch.addresses.outputs[0], Address{&extremes}};
    gemm.run(
        {{launch.addresses.inputs, outputs.data()}, launch.scratch, launch.queue, launch.origin});
    store_extremes(extremes, kinds, launch, 2);
  };
  return {.run = run, .scratch_bytes = gemm.scratch_bytes, .operation_count = 3};
}

/// Null unless it takes the least or the largest of one long row of float32.
const Reduce* as_long_extreme(const Operation& operation) {
  const auto* reduce = std::get_if<Reduce>(&operation.primitive);
  const bool is_extreme = reduce != nullptr && (reduce->kind == Reduce::Kind::minimum ||
                                                reduce->kind == Reduce::Kind::maximum);
  return is_extreme && operation.output().type == ElementType::float32 &&
                 operation.output().size() == 1 && operation.inputs[0].size() >= 8192
             ? reduce
             : nullptr;
}

/// True if the second operation reads all that the first, a QuantizedGemm, writes.
bool reads_gemm(const PlannedOperation& gemm, const PlannedOperation& reader) {
  const Layout& made = gemm.operation->output();
  const Layout& read = reader.operation->inputs[0];
  return gemm.operation->inputs[1].packing != unpacked && gemm.places.back() == reader.places[0] &&
         made.type == read.type && made.size() == read.size();
}

}  // namespace

void SharedExtremes::include(Extremes piece) {
  extend(least_, piece[0], std::less());
  extend(largest_, piece[1], std::greater());
}

float SharedExtremes::of(Reduce::Kind kind) const {
  // Which zero came first must not show.
  return (kind == Reduce::Kind::minimum ? least_ : largest_) + 0.0F;
}

size_t add_range_step(const Machine& machine, const Region& region, Schedule& schedule) {
  const PlannedOperation& head = region.operations[0];
  const size_t gemms = std::holds_alternative<QuantizedGemm>(head.operation->primitive) ? 1 : 0;
  if (region.operations.size() < gemms + 2) {
    return 0;
  }
  const PlannedOperation& first = region.operations[gemms];
  const PlannedOperation& second = region.operations[gemms + 1];
  const Reduce* one = as_long_extreme(*first.operation);
  const Reduce* other = as_long_extreme(*second.operation);
  if (one == nullptr || other == nullptr || first.places[0] != second.places[0] ||
      first.operation->inputs != second.operation->inputs ||
      (gemms == 1 && !reads_gemm(head, first))) {
    return 0;
  }
  const Kinds kinds = {one->kind, other->kind};
  const auto key_of = [](const void* part) { return reinterpret_cast<std::uintptr_t>(part); };
  schedule.add({key_of(head.operation.get()), key_of(one), key_of(other)}, [&] {
    return std::optional(gemms == 1
                             ? prepare_gemm_with_extremes(machine, *head.operation, kinds)
                             : prepare_extremes(machine, kinds, first.operation->inputs[0].size()));
  });
  return gemms + 2;
}

}  // namespace tenon::cpu
