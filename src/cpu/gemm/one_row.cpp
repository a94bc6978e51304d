#include "cpu/gemm/one_row.h"

#include "cpu/gemm/packing.h"

namespace tenon::cpu {
namespace {

constexpr int64_t least_columns = 32;

/// One row weighs the right operand's rows, which lie in one piece.
Step prepare_weighted_sum(const Machine& machine, const Operation& operation) {
  return {[&](const Launch& launch) {
    constexpr int64_t strip = 256;
    const Layout& left = operation.inputs[0];
    const Layout& right = operation.inputs[1];
    const int64_t k_size = left.extent(-1);
    const int64_t columns = right.extent(-1);
    const int64_t strips = ceil_div(columns, strip);
    const auto multiply = [&](int64_t begin, int64_t end, int) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t batch = task / strips;
        const int64_t first = task % strips * strip;
        const float* matrix =
            launch.addresses.input<float>(1) + right.offset_at(batch, left.rank() - 2);
        machine.kernels.read_state(
            {const_cast<float*>(matrix) + first, k_size, std::min(strip, columns - first),
             right.stride(-2)},
            launch.addresses.input<float>(0) + left.offset_at(batch, left.rank() - 2), 1,
            launch.addresses.output<float>() + batch * columns + first);
      }
    };
    machine.for_ranges(operation.output().size() / columns * strips,
                       static_cast<double>(k_size * std::min(strip, columns)) / 4, multiply);
  }};
}

}  // namespace

std::optional<Step> prepare_one_row(const Machine& machine, const MatMul& matmul,
                                    const Operation& operation) {
  const Layout& left = operation.inputs[0];
  const Layout& right = operation.inputs[1];
  if (right.packing != unpacked || left.type != ElementType::float32 ||
      matmul.epilogue.has_activation() || right.extent(-1) < least_columns ||
      std::ranges::any_of(std::span(operation.inputs).subspan(2), &Layout::is_present)) {
    return std::nullopt;
  }
  // A longer sum is cut into blocks.
  const bool fits = right.stride(-1) == 1 && left.extent(-2) == 1 && left.extent(-1) <= max_kc;
  return fits ? std::optional(prepare_weighted_sum(machine, operation)) : std::nullopt;
}

}  // namespace tenon::cpu
