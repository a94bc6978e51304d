// ColumnMoments and ColumnSums. A few rows at a time are summed in float32, and those sums in
// float64. The rows are cut into parts by their number alone, whatever the threads.

#include <cmath>

#include "cpu/device/steps.h"

namespace tenon::cpu {
namespace {

constexpr int64_t block_rows = 32;
constexpr int64_t most_parts = 64;

/// Two sums for each column.
template <typename Number>
struct Sums {
  Number* first;
  Number* second;
};

/// add_block(addresses, first row, rows, scratch, totals) adds a block's sums to the totals. A
/// spare row follows the scratch. finish(addresses, column, first total, second total) writes the
/// outputs.
template <typename AddBlock, typename Finish>
Step sum_in_parts(const Machine& machine, const Layout& input, AddBlock add_block, Finish finish) {
  const int64_t rows = input.shape[0];
  const int64_t columns = input.shape[1];
  const int64_t part_rows = round_up(ceil_div(rows, most_parts), block_rows);
  const int64_t parts = ceil_div(rows, part_rows);
  ScratchLayout scratch;
  const auto totals = scratch.take(4 * columns, static_cast<int>(parts));
  const auto buffer = scratch.take_own(3 * columns, machine.threads);
  const auto run = [=, &machine](const Launch& launch) {
    const auto sum_parts = [&](int64_t begin, int64_t end, int slot) {
      const Sums<float> block{buffer.in(launch, slot), buffer.in(launch, slot) + columns};
      for (int64_t part = begin; part < end; ++part) {
        auto* own = totals.in<double>(launch, static_cast<int>(part));
        std::fill_n(own, 2 * columns, 0.0);
        const int64_t end_row = std::min(rows, (part + 1) * part_rows);
        for (int64_t row = part * part_rows; row < end_row; row += block_rows) {
          add_block(launch.addresses, row, std::min(block_rows, end_row - row), block,
                    Sums<double>{own, own + columns});
        }
      }
    };
    machine.for_ranges(parts, static_cast<double>(part_rows * columns) / 2, sum_parts);
    auto* all = totals.in<double>(launch);
    for (int part = 1; part < parts; ++part) {
      std::transform(all, all + 2 * columns, totals.in<double>(launch, part), all, std::plus());
    }
    for (int64_t column = 0; column < columns; ++column) {
      finish(launch.addresses, column, all[column], all[columns + column]);
    }
  };
  return {run, scratch.bytes()};
}

}  // namespace

/// So that a large mean costs no digits, a block is summed less its own mean, and the totals are
/// less the very first row.
Step prepare(const Machine& machine, const ColumnMoments& /*primitive*/,
             const Operation& operation) {
  const Layout& input = operation.inputs[0];
  if (input.type != ElementType::float32) {
    return reference_step(operation);
  }
  const int64_t all_rows = input.shape[0];
  const auto count = static_cast<double>(all_rows);
  const int64_t columns = input.shape[1];
  const auto add_block = [=, &machine](Addresses at, int64_t row, int64_t rows, Sums<float> block,
                                       Sums<double> totals) {
    const auto* origin = at.input<float>(0);
    const float* first = origin + row * columns;
    std::array<const float*, block_rows> starts;
    for (int64_t index = 0; index < rows; ++index) {
      starts[index] = first + index * columns;
    }
    float* means = block.second + columns;
    machine.kernels.combine_rows(Reduce::Kind::mean, std::span(starts).first(rows), columns,
                                 static_cast<float>(rows), means);
    const ShiftedRows values{{first, columns}, means};
    machine.kernels.sum_columns(values, values, rows, columns, block.first, block.second);
    for (int64_t column = 0; column < columns; ++column) {
      const double shift = double{means[column]} - origin[column];
      const double sum = block.first[column] + shift * static_cast<double>(rows);
      totals.first[column] += sum;
      totals.second[column] += block.second[column] + shift * (sum + block.first[column]);
    }
  };
  const ElementType type = operation.output().type;
  const auto finish = [=](Addresses at, int64_t column, double sum, double squares) {
    const double origin = at.input<float>(0)[column];
    if (!std::isfinite(squares)) {
      // They may only have left float32's range.
      sum = 0;
      squares = 0;
      InterruptionPoll poll;
      for (int64_t row = 0; row < all_rows; ++row) {
        const double distance = at.input<float>(0)[row * columns + column] - origin;
        sum += distance;
        squares += distance * distance;
        poll.count(16);
      }
    }
    const double shift = sum / count;
    const std::array moments = {origin + shift, std::max(squares / count - shift * shift, 0.0)};
    for (size_t index = 0; index < moments.size(); ++index) {
      if (type == ElementType::float64) {
        at.output<double>(index)[column] = moments[index];
      } else {
        at.output<float>(index)[column] = static_cast<float>(moments[index]);
      }
    }
  };
  return sum_in_parts(machine, input, add_block, finish);
}

Step prepare(const Machine& machine, const ColumnSums& /*primitive*/, const Operation& operation) {
  const Layout& input = operation.inputs[0];
  if (input.type != ElementType::float32) {
    return reference_step(operation);
  }
  const int64_t columns = input.shape[1];
  const auto add_block = [=, &machine](Addresses at, int64_t row, int64_t rows, Sums<float> block,
                                       Sums<double> totals) {
    machine.kernels.sum_columns({{at.input<float>(0) + row * columns, columns}},
                                {{at.input<float>(1) + row * columns, columns}, at.input<float>(2)},
                                rows, columns, block.first, block.second);
    for (int64_t column = 0; column < columns; ++column) {
      totals.first[column] += block.first[column];
      totals.second[column] += block.second[column];
    }
  };
  const auto finish = [](Addresses at, int64_t column, double sum, double products) {
    at.output<float>(0)[column] = static_cast<float>(sum);
    at.output<float>(1)[column] = static_cast<float>(products);
  };
  return sum_in_parts(machine, input, add_block, finish);
}

}  // namespace tenon::cpu
