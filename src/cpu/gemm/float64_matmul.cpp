// MatMul in float64. A task packs one panel of the right operand, a stretch of K at a time, for a
// block of rows.

#include "cpu/device/native_types.h"
#include "cpu/device/steps.h"
#include "primitives/reference.h"

namespace tenon::cpu {
namespace {

constexpr int64_t kc = 128;
constexpr int64_t mc = 96;
constexpr int64_t widest_panel = max_panel_columns / 2;

struct Task {
  int64_t batch;
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
};

/// `sums` has rows of one panel's width.
void multiply(const Kernels& kernels, const Operation& operation, Addresses addresses,
              const Task& task, double* sums) {
  const Layout& left = operation.inputs[0];
  const Layout& right = operation.inputs[1];
  const int64_t width = kernels.float64_panel_columns;
  const double* rows = addresses.input<double>(0) + left.offset_at(task.batch, left.rank() - 2) +
                       task.row * left.stride(-2);
  const double* matrix = addresses.input<double>(1) + right.offset_at(task.batch, left.rank() - 2) +
                         task.column * right.stride(-1);
  const int64_t down = right.stride(-2);
  const int64_t across = right.stride(-1);
  const bool reads_in_place = task.rows <= 4 && task.columns == width && across == 1;
  std::array<double, kc * widest_panel> panel;
  std::fill_n(sums, task.rows * width, 0);
  for (int64_t k = 0; k < left.extent(-1); k += kc) {
    const int64_t k_size = std::min(kc, left.extent(-1) - k);
    for (int64_t line = 0; !reads_in_place && line < k_size; ++line) {
      for (int64_t column = 0; column < width; ++column) {
        panel[line * width + column] =
            column < task.columns
                ? read_element<double>(matrix, (k + line) * down + column * across)
                : 0;
      }
    }
    kernels.multiply_float64({{rows + k, left.stride(-2)},
                              reads_in_place ? Block<const double>{matrix + k * down, down}
                                             : Block<const double>{panel.data(), width},
                              {sums, width},
                              task.rows,
                              k_size});
    if (k > 0) {
      Interruption::check();
    }
  }
}

void finish(const Epilogue& epilogue, const Operation& operation, Addresses addresses,
            const Task& task, Block<const double> sums) {
  const Layout& output = operation.output();
  const void* bias = addresses.input(Epilogue::bias);
  const void* residual = addresses.input(Epilogue::residual);
  const bool activates = epilogue.has_activation();
  for (int64_t row = 0; row < task.rows; ++row) {
    const int64_t first =
        (task.batch * output.extent(-2) + task.row + row) * output.extent(-1) + task.column;
    for (int64_t column = 0; column < task.columns; ++column) {
      double sum = sums.data[row * sums.stride + column];
      sum += bias != nullptr ? read_element<double>(bias, task.column + column) : 0;
      sum += residual != nullptr ? read_element<double>(residual, first + column) : 0;
      addresses.output<double>()[first + column] =
          activates ? reference::activate(epilogue, sum) : sum;
    }
  }
}

}  // namespace

Step prepare_float64(const Machine& machine, const MatMul& matmul, const Operation& operation) {
  const int64_t rows = operation.output().extent(-2);
  const int64_t columns = operation.output().extent(-1);
  const int64_t width = machine.kernels.float64_panel_columns;
  const int64_t panels = ceil_div(columns, width);
  const int64_t pieces = ceil_div(rows, mc) * panels;
  const int64_t tasks = operation.output().size() / (rows * columns) * pieces;
  const auto cycles =
      static_cast<double>((4 + std::min(rows, mc)) * operation.inputs[0].extent(-1) * 2 + 100);
  return {[=, &machine, &matmul, &operation](const Launch& launch) {
    machine.for_ranges(tasks, cycles, [&](int64_t begin, int64_t end, int) {
      std::array<double, mc * widest_panel> sums;
      for (int64_t index = begin; index < end; ++index) {
        const int64_t row = index % pieces / panels * mc;
        const int64_t column = index % panels * width;
        const Task task{index / pieces, row, std::min(mc, rows - row), column,
                        std::min(width, columns - column)};
        multiply(machine.kernels, operation, launch.addresses, task, sums.data());
        finish(matmul.epilogue, operation, launch.addresses, task, {sums.data(), width});
      }
    });
  }};
}

}  // namespace tenon::cpu
