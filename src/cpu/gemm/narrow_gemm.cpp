// The matmuls that simd/narrow_gemm.cpp serves. For floats the choice never depends on the number
// of rows, since it changes the last bits.

#include "cpu/device/steps.h"
#include "cpu/gemm/packing.h"

namespace tenon::cpu {
namespace {

constexpr int64_t rows_together = 8;

bool is_narrow(const Kernels& kernels, const Operation& operation, bool is_transposed) {
  const Layout& right = operation.inputs[1];
  const int64_t k_size = right.extent(-2);
  const int64_t columns = right.extent(-1);
  if (is_integer(right.type)) {
    constexpr int64_t most_small_products = 512;
    // Only int32 has panels.
    return right.packing == unpacked &&
           (right.type != ElementType::int32 || columns == 1 ||
            operation.inputs[0].extent(-2) * k_size <= most_small_products / columns);
  }
  if (right.packing != unpacked) {
    return right.packing == panels && right.rank() == 2 && k_size <= 16 && columns <= kernels.lanes;
  }
  return is_transposed ? columns <= 4 || k_size * columns <= 64 : columns <= kernels.lanes;
}

}  // namespace

std::optional<Step> prepare_narrow(const Machine& machine, const MatMul& matmul,
                                   const Operation& operation) {
  const Layout& left = operation.inputs[0];
  const Layout& right = operation.inputs[1];
  const int64_t rows = left.extent(-2);
  const int64_t k_size = left.extent(-1);
  const int64_t columns = right.extent(-1);
  const bool is_transposed =
      right.packing == unpacked && right.stride(-2) == 1 &&
      (right.stride(-1) != 1 || (columns == 1 && k_size >= machine.kernels.lanes));
  const NarrowLoop multiply = machine.kernels.narrow_gemm_for(right.type, is_transposed);
  if (multiply == nullptr || matmul.epilogue.has_activation() ||
      operation.inputs[Epilogue::residual].is_present() ||
      !is_narrow(machine.kernels, operation, is_transposed)) {
    return std::nullopt;
  }
  const int64_t stride =
      right.packing == panels ? machine.kernels.lanes : right.stride(is_transposed ? -1 : -2);
  const int64_t width = width_of(right.type);
  const int64_t blocks = ceil_div(rows, rows_together);
  const auto cycles = static_cast<double>(20 + std::min(rows, rows_together) * (k_size + 2) *
                                                   ceil_div(columns * width, 64));
  return Step{[=, &machine, &left, &right, &operation](const Launch& launch) {
    const auto multiply_blocks = [&](int64_t begin, int64_t end, int) {
      const Addresses at = launch.addresses;
      for (int64_t batch = begin / blocks; batch * blocks < end; ++batch) {
        const int64_t row = std::max<int64_t>(begin - batch * blocks, 0) * rows_together;
        const int64_t start = left.offset_at(batch, left.rank() - 2) + row * left.stride(-2);
        multiply(
            {{at.input<std::byte>(0) + start * width, left.stride(-2)},
             {at.input<std::byte>(1) + right.offset_at(batch, right.rank() - 2) * width, stride},
             at.input(Epilogue::bias),
             at.output<std::byte>() + (batch * rows + row) * columns * width,
             std::min((end - batch * blocks) * rows_together, rows) - row,
             k_size,
             columns});
      }
    };
    machine.for_ranges(operation.output().size() / (rows * columns) * blocks, cycles,
                       multiply_blocks);
  }};
}

}  // namespace tenon::cpu
