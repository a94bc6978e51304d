// BlockMatMul, in one of three ways. Where it may, it rounds the rows to 8 bits and multiplies
// integers. Otherwise a row or two meet the quantised values in registers, and more rows share
// panels that are unpacked to floats.

#include "cpu/device/steps.h"
#include "cpu/gemm/gemm.h"

namespace tenon::cpu {
namespace {

constexpr int64_t most_single_rows = 3;
/// A block of quantised rows, which stays in the L2 cache.
constexpr int64_t block_bytes = 160 * 1024;
constexpr int64_t row_unit = 8;
constexpr int64_t most_task_panels = 8;

/// What the three ways share.
struct Operands {
  Operands(const Machine& given_machine, const BlockMatMul& matmul, const Operation& operation)
      : machine(given_machine),
        format(matmul),
        rows(operation.output().shape[0]),
        columns(operation.output().shape[1]),
        words(operation.inputs[1].shape[1]),
        blocks(ceil_div(matmul.k_size, matmul.block_size)),
        panels(ceil_div(columns, machine.kernels.panel_columns)),
        padded_columns(round_up(columns, machine.kernels.lanes)) {}

  BlockPanel panel(const Launch& launch, int64_t column) const {
    const auto* zeros = launch.addresses.input<float>(BlockMatMul::zeros);
    return {format, launch.addresses.input<std::int32_t>(1) + column * words,
            launch.addresses.input<float>(BlockMatMul::scales) + column * blocks,
            zeros == nullptr ? nullptr : zeros + column * blocks,
            std::min(machine.kernels.panel_columns, padded_columns - column)};
  }

  /// Calls multiply(panel, output), and then applies the epilogue's function.
  template <typename Multiply>
  void fill(const Launch& launch, int64_t first_row, int64_t count, int64_t panel_number,
            Multiply multiply, int64_t twin = 0) const {
    const int64_t column = panel_number * machine.kernels.panel_columns;
    const int64_t corner = first_row * columns + column;
    const auto* bias = launch.addresses.input<float>(Epilogue::bias);
    const auto* residual = launch.addresses.input<float>(Epilogue::residual);
    const BlockOutput to{{launch.addresses.output<float>() + corner, columns},
                         count,
                         std::min(machine.kernels.panel_columns, columns - column),
                         bias == nullptr ? nullptr : bias + column,
                         residual == nullptr ? nullptr : residual + corner,
                         twin};
    multiply(panel(launch, column), to);
    for (int part = 0; part < (twin == 0 ? 1 : 2); ++part) {
      machine.kernels.activate(format.epilogue, {to.output.data + part * twin, columns}, count,
                               to.columns);
    }
  }

  int64_t padded_k() const { return blocks * format.block_size; }

  /// A left row in whole blocks: where it lies, or padded with zeros in `buffer`.
  const float* padded_row(const Launch& launch, int64_t row, float* buffer) const {
    const float* given = launch.addresses.input<float>(0) + row * format.k_size;
    if (format.k_size == padded_k()) {
      return given;
    }
    std::fill(std::copy_n(given, format.k_size, buffer), buffer + padded_k(), 0.0F);
    return buffer;
  }

  double cycles_per_panel(int64_t count) const {
    return static_cast<double>(words * machine.kernels.panel_columns * (count + 2)) / 4;
  }

  const Machine& machine;
  const BlockMatMul& format;
  int64_t rows;
  int64_t columns;
  int64_t words;
  int64_t blocks;
  int64_t panels;
  int64_t padded_columns;
};

/// Pairs each whole panel of the first half with one of the second.
void multiply_one_row(const Operands& all, const Launch& launch, Block<const Chunk> row) {
  const Kernels& kernels = all.machine.kernels;
  const int64_t pairs = all.columns / kernels.panel_columns / 2;
  const auto multiply = [&](const BlockPanel& panel, const BlockOutput& to) {
    kernels.multiply_chunks[all.format.bits / 8](panel, row, to);
  };
  all.machine.for_ranges(all.panels - pairs, 2 * all.cycles_per_panel(1),
                         [&](int64_t begin, int64_t end, int) {
                           for (int64_t task = begin; task < end; ++task) {
                             const bool is_pair = task < pairs;
                             all.fill(launch, 0, 1, is_pair ? task : task + pairs, multiply,
                                      is_pair ? pairs * kernels.panel_columns : 0);
                           }
                         });
}

void multiply_rows(const Operands& all, const Launch& launch, Block<const Chunk> rows) {
  const Kernels& kernels = all.machine.kernels;
  const int threads =
      all.machine.threads_for(static_cast<double>(all.panels) * all.cycles_per_panel(all.rows));
  const int64_t row_bytes = rows.stride * static_cast<int64_t>(sizeof(Chunk));
  const int64_t block_rows = round_up(ceil_div(block_bytes, row_bytes), 16);
  const auto fetch_cost = static_cast<double>(kernels.lanes);
  const TaskGrid grid(threads, 1, {all.rows, row_unit, block_rows, fetch_cost},
                      {all.columns, kernels.panel_columns, most_task_panels * kernels.panel_columns,
                       fetch_cost / 2});
  parallel_for(threads, grid.count(), [&](int64_t index, int) {
    const TaskGrid::Task task = grid.at(index);
    const auto multiply = [&](const BlockPanel& panel, const BlockOutput& to) {
      kernels.multiply_chunks[all.format.bits / 8](
          panel, {rows.data + task.first_row * rows.stride, rows.stride}, to);
    };
    for (int64_t column = task.first_column; column < task.end_column;
         column += kernels.panel_columns) {
      all.fill(launch, task.first_row, task.rows, column / kernels.panel_columns, multiply);
    }
  });
}

Step prepare_quantized(const Operands& all) {
  const int64_t row_chunks = all.padded_k() / std::min(all.format.block_size, Chunk::longest);
  ScratchLayout scratch;
  const auto chunks =
      scratch.take(checked_multiply(all.rows * row_chunks, sizeof(Chunk) / sizeof(float)));
  const auto buffer = scratch.take(all.padded_k(), all.machine.threads);
  const auto run = [=](const Launch& launch) {
    const auto quantize = [&](int64_t begin, int64_t end, int slot) {
      for (int64_t row = begin; row < end; ++row) {
        all.machine.kernels.quantize_chunks(all.format,
                                            all.padded_row(launch, row, buffer.in(launch, slot)),
                                            chunks.in<Chunk>(launch) + row * row_chunks);
      }
    };
    all.machine.for_ranges(all.rows, static_cast<double>(all.format.k_size), quantize);
    (all.rows == 1 ? multiply_one_row : multiply_rows)(all, launch,
                                                       {chunks.in<Chunk>(launch), row_chunks});
  };
  return {run, scratch.bytes()};
}

Step prepare_unpacking(const Operands& all) {
  const int64_t k_size = all.format.k_size;
  const Gemm gemm(all.machine, {1, all.rows, all.columns, {{0, k_size}}});
  const auto run = [=](const Launch& launch) {
    const auto locate_rows = [&](int64_t, int64_t first_row, std::span<const float*> starts) {
      for (const float*& start : starts) {
        start = launch.addresses.input<float>(0) + first_row++ * k_size;
      }
    };
    const auto unpack = [&](const PanelPlace& place, float* floats) {
      all.machine.kernels.unpack_blocks(all.panel(launch, place.first_column), place.first_row,
                                        place.rows, floats);
    };
    gemm.run({.locate_rows = locate_rows,
              .fill_panel = unpack,
              .output = {launch.addresses.output<float>(), all.columns},
              .bias = launch.addresses.input<float>(Epilogue::bias),
              .residual = launch.addresses.input<float>(Epilogue::residual),
              .epilogue = all.format.epilogue});
  };
  return {run};
}

/// A single row meets the quantised values before their zero is taken away, so each element leaves
/// a rounding error even where its weight is 0. That is harmless unless a few elements outweigh all
/// others.
bool is_spread(const Kernels& kernels, std::span<const float> row) {
  const double peak =
      std::max(kernels.reduce_row(Reduce::Kind::maximum, row.data(), std::ssize(row)),
               -kernels.reduce_row(Reduce::Kind::minimum, row.data(), std::ssize(row)));
  // The sums of quantised values, which are not yet scaled, must not overflow.
  if (!(peak < 0x1p100)) {
    return false;
  }
  double mass = 0;
  return std::ranges::any_of(row, [&](double value) {
    mass += std::min(std::abs(value), peak / 256);
    return mass >= peak / 16;
  });
}

Step prepare_single_rows(const Operands& all) {
  ScratchLayout scratch;
  const auto buffer = scratch.take(all.padded_k(), most_single_rows);
  const auto sums = scratch.take(all.blocks, most_single_rows);
  const auto run = [=, unpacking = prepare_unpacking(all)](const Launch& launch) {
    const Kernels& kernels = all.machine.kernels;
    const int64_t block_size = all.format.block_size;
    std::array<const float*, most_single_rows> rows{};
    for (int row = 0; row < all.rows; ++row) {
      rows[row] = all.padded_row(launch, row, buffer.in(launch, row));
      if (!is_spread(kernels, {rows[row], static_cast<size_t>(all.format.k_size)})) {
        return unpacking.run(launch);
      }
      for (int64_t block = 0; block < all.blocks; ++block) {
        sums.in(launch, row)[block] = static_cast<float>(
            kernels.reduce_row(Reduce::Kind::sum, rows[row] + block * block_size, block_size));
      }
    }
    all.machine.for_ranges(
        all.panels, all.cycles_per_panel(2 * all.rows), [&](int64_t begin, int64_t end, int) {
          for (int64_t task = begin * all.rows; task < end * all.rows; ++task) {
            const auto row = static_cast<int>(task % all.rows);
            all.fill(launch, row, 1, task / all.rows,
                     [&](const BlockPanel& panel, const BlockOutput& to) {
                       kernels.multiply_row_by_blocks(panel, rows[row], sums.in(launch, row), to);
                     });
          }
        });
  };
  return {run, scratch.bytes()};
}

}  // namespace

Step prepare(const Machine& machine, const BlockMatMul& matmul, const Operation& operation) {
  if (operation.inputs[1].packing == unpacked) {
    return reference_step(operation);
  }
  const Operands all(machine, matmul, operation);
  if (matmul.may_quantize && machine.kernels.multiply_chunks[matmul.bits / 8] != nullptr) {
    return prepare_quantized(all);
  }
  return all.rows <= most_single_rows ? prepare_single_rows(all) : prepare_unpacking(all);
}

}  // namespace tenon::cpu
