#include "cpu/device/steps.h"
#include "cpu/gemm/epilogue_program.h"
#include "cpu/gemm/gemm.h"
#include "cpu/gemm/one_row.h"
#include "cpu/gemm/packing.h"

namespace tenon::cpu {
namespace {

/// Each block of rows would otherwise pack the right operand anew.
constexpr int64_t least_rows_to_pack_first = 512;

}  // namespace

Step prepare(const Machine& machine, const MatMul& matmul, const Operation& operation) {
  const Layout& left = operation.inputs[0];
  const Layout& right = operation.inputs[1];
  if (right.packing == bfloat16_words) {
    return prepare_bfloat16(machine, matmul, operation);
  }
  if (std::optional<Step> step = prepare_one_row(machine, matmul, operation)) {
    return std::move(*step);
  }
  const int64_t batch_axes = left.rank() - 2;
  const int64_t rows = left.extent(-2);
  const int64_t k_size = left.extent(-1);
  const int64_t columns = right.extent(-1);
  const Gemm gemm(machine,
                  {operation.output().size() / (rows * columns), rows, columns, {{0, k_size}}});
  const bool packs_first = right.packing == unpacked && batch_axes == 0 &&
                           rows >= least_rows_to_pack_first && k_size > 0;

  const EpilogueProgram program(machine.kernels, matmul.epilogue);
  const auto run = [=, &machine, &matmul, &left, &right](const Launch& launch) {
    const Addresses addresses = launch.addresses;
    const auto locate_rows = [&](int64_t batch, int64_t first_row, std::span<const float*> starts) {
      const float* matrix = addresses.input<float>(0) + left.offset_at(batch, batch_axes);
      for (const float*& start : starts) {
        start = matrix + first_row++ * left.stride(-2);
      }
    };
    const auto matrix_of = [&](int64_t batch) {
      return Matrix{addresses.input<float>(1) + right.offset_at(batch, batch_axes), k_size, columns,
                    right.stride(-2), right.stride(-1)};
    };
    const auto pack = [&](const PanelPlace& place, float* panel) {
      pack_matrix(machine.kernels, place.part_of(matrix_of(place.batch)), panel);
    };
    GemmOperands operands{.locate_rows = locate_rows,
                          .output = {addresses.output<float>(), columns},
                          .output_batch_stride = rows * columns,
                          .bias = addresses.input<float>(Epilogue::bias),
                          .residual = program.addend(addresses),
                          .epilogue = matmul.epilogue};
    const auto finish = [&](int64_t offset, int64_t count, int64_t length) {
      program.run(addresses, offset, columns, count, length);
    };
    if (matmul.epilogue.program) {
      operands.finish.emplace(finish);
    }
    if (packs_first) {
      pack_on_threads(machine, matrix_of(0), launch.scratch.pointer<float>());
      operands.packed = launch.scratch.pointer<float>();
    } else if (right.packing == unpacked) {
      operands.fill_panel.emplace(pack);
    } else {
      operands.packed = addresses.input(1);
      operands.packed_type = type_of_panels(right.packing);
      operands.has_finite_weights = right.packing != nonfinite_panels;
    }
    gemm.run(operands);
  };
  return {run, packs_first
                   ? packed_floats(machine.kernels, k_size, columns) * int64_t{sizeof(float)}
                   : 0};
}

}  // namespace tenon::cpu
