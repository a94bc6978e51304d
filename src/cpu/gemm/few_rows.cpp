#include "cpu/gemm/few_rows.h"

#include "cpu/gemm/gemm.h"

namespace tenon::cpu {
namespace {

constexpr int64_t least_columns = 32;
constexpr int64_t least_k_size = 32;

/// The right operand's columns lie in one piece. So the operands change places, and the result is
/// transposed.
Step prepare_swapped(const Machine& machine, const Operation& operation) {
  const Layout& left = operation.inputs[0];
  const Layout& right = operation.inputs[1];
  const int64_t batch_axes = left.rank() - 2;
  const int64_t rows = left.extent(-2);
  const int64_t k_size = left.extent(-1);
  const int64_t columns = right.extent(-1);
  const int64_t batches = operation.output().size() / (rows * columns);
  const int64_t lanes = machine.kernels.lanes;
  const Gemm gemm(machine, {batches, columns, lanes, {{0, k_size}}, false});
  ScratchLayout scratch;
  const auto panels = scratch.take(batches * k_size * lanes);
  const auto turned = scratch.take(checked_multiply(batches * columns, lanes));
  const auto run = [=, &machine, &left, &right](const Launch& launch) {
    const Addresses addresses = launch.addresses;
    const auto for_each_batch = [&](int64_t length, FunctionRef<void(int64_t)> work) {
      machine.for_ranges(batches, static_cast<double>(length * rows),
                         [&](int64_t begin, int64_t end, int) {
                           for (; begin < end; ++begin) {
                             work(begin);
                           }
                         });
    };
    for_each_batch(k_size, [&](int64_t batch) {
      pack_matrix(machine.kernels,
                  {addresses.input<float>(0) + left.offset_at(batch, batch_axes), k_size, rows, 1,
                   rows == 1 ? k_size : left.stride(-2)},
                  panels.in(launch) + batch * k_size * lanes);
    });
    const auto locate_rows = [&](int64_t batch, int64_t first, std::span<const float*> starts) {
      const float* matrix = addresses.input<float>(1) + right.offset_at(batch, batch_axes);
      for (const float*& start : starts) {
        start = matrix + first++ * right.stride(-1);
      }
    };
    gemm.run({.locate_rows = locate_rows,
              .packed = panels.in(launch),
              .output = {turned.in(launch), lanes},
              .output_batch_stride = columns * lanes});
    for_each_batch(columns, [&](int64_t batch) {
      machine.kernels.transpose({turned.in(launch) + batch * columns * lanes, lanes},
                                {addresses.output<float>() + batch * rows * columns, columns},
                                columns, rows);
    });
  };
  return {run, scratch.bytes()};
}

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

std::optional<Step> prepare_few_rows(const Machine& machine, const MatMul& matmul,
                                     const Operation& operation) {
  const Layout& left = operation.inputs[0];
  const Layout& right = operation.inputs[1];
  if (right.packing != unpacked || left.type != ElementType::float32 ||
      matmul.epilogue.has_activation() || right.extent(-1) < least_columns ||
      std::ranges::any_of(std::span(operation.inputs).subspan(2), &Layout::is_present)) {
    return std::nullopt;
  }
  if (right.stride(-1) == 1) {
    // A longer sum is cut into blocks.
    const bool fits = left.extent(-2) == 1 && left.extent(-1) <= max_kc;
    return fits ? std::optional(prepare_weighted_sum(machine, operation)) : std::nullopt;
  }
  const bool fits = left.extent(-2) <= machine.kernels.lanes && left.extent(-1) >= least_k_size &&
                    right.stride(-2) == 1 && machine.kernels.lanes > 1 &&
                    right.extent(-1) >= 8 * machine.kernels.lanes;
  return fits ? std::optional(prepare_swapped(machine, operation)) : std::nullopt;
}

}  // namespace tenon::cpu
