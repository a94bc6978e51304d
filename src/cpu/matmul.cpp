#include "cpu/bfloat16_matmul.h"
#include "cpu/gemm.h"
#include "cpu/steps.h"

namespace tenon::cpu {

Step prepare(const Machine& machine, const MatMul& matmul, const Operation& operation) {
  const Layout& left = operation.inputs[0];
  const Layout& right = operation.inputs[1];
  if (right.packing == bfloat16_words) {
    return prepare_bfloat16(machine, matmul, operation);
  }
  const int64_t batch_axes = left.rank() - 2;
  const int64_t rows = left.extent(-2);
  const int64_t depth = left.extent(-1);
  const int64_t columns = right.extent(-1);
  const Gemm gemm(machine,
                  {operation.output().size() / (rows * columns), rows, columns, {{0, depth}}});

  const auto run = [=, &machine, &matmul, &left, &right](const Launch& launch) {
    const Addresses addresses = launch.addresses;
    const auto locate_rows = [&](int64_t batch, int64_t first_row, std::span<const float*> starts) {
      const float* matrix = addresses.input<float>(0) + left.offset_at(batch, batch_axes);
      for (const float*& start : starts) {
        start = matrix + first_row++ * left.stride(-2);
      }
    };
    const auto pack = [&](const PanelPlace& place, float* panel) {
      const Matrix whole{addresses.input<float>(1) + right.offset_at(place.batch, batch_axes),
                         depth, columns, right.stride(-2), right.stride(-1)};
      pack_matrix(machine.kernels, place.part_of(whole), panel);
    };
    GemmOperands operands{.locate_rows = locate_rows,
                          .output = {addresses.output<float>(), columns},
                          .output_batch_stride = rows * columns,
                          .bias = addresses.input<float>(Epilogue::bias),
                          .residual = addresses.input<float>(Epilogue::residual),
                          .epilogue = matmul.epilogue};
    if (right.packing == unpacked) {
      operands.fill_panel.emplace(pack);
    } else {
      operands.packed = addresses.input<float>(1);
    }
    gemm.run(operands);
  };
  return {run};
}

}  // namespace tenon::cpu
