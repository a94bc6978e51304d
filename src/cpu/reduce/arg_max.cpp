// ArgMax and ArgMin. Vectors run across columns, and short rows are transposed into columns. In a
// long row, one pass finds the extreme and its piece, and a second its place there.

#include "cpu/reduce/arg_max.h"

#include "cpu/reduce/rows.h"

namespace tenon::cpu {
namespace {

constexpr int64_t turned_bytes = 16 * 1024;
constexpr int64_t longest_turned_row = 128;

Step prepare_columns(const Machine& machine, const Sort& sort, const Layout& input,
                     SortLoops loops) {
  const int64_t length = input.shape[1];
  const int64_t inner = input.shape[2];
  const int64_t strips = ceil_div(inner, picked_columns);
  const int64_t width = width_of(input.type);
  return for_each_row(machine, input.shape[0] * strips, length * std::min(inner, picked_columns),
                      0.4, [=](Addresses addresses, int64_t task) {
                        const int64_t slab = task / strips;
                        const int64_t column = task % strips * picked_columns;
                        const int64_t first = slab * length * inner + column;
                        loops.pick_rows(sort,
                                        {addresses.input<std::byte>(0) + first * width, inner},
                                        length, std::min(picked_columns, inner - column),
                                        addresses.output<int64_t>() + slab * inner + column);
                      });
}

Step prepare_short_rows(const Machine& machine, const Sort& sort, const Layout& input,
                        SortLoops loops) {
  const int64_t rows = input.shape[0];
  const int64_t length = input.shape[1];
  const int64_t width = width_of(input.type);
  const int64_t together = std::min(turned_bytes / length / 64 * 64 / width, picked_columns);
  return for_each_row(machine, ceil_div(rows, together), together * length, 0.6,
                      [=, &machine](Addresses addresses, int64_t block) {
                        alignas(64) std::array<std::byte, turned_bytes> turned;
                        const int64_t first = block * together;
                        const int64_t count = std::min(together, rows - first);
                        machine.kernels.transpose_elements(
                            width, {addresses.input<std::byte>(0) + first * length * width, length},
                            {turned.data(), together}, count, length);
                        loops.pick_rows(sort, {turned.data(), together}, length, count,
                                        addresses.output<int64_t>() + first);
                      });
}

Step prepare_long_rows(const Machine& machine, const Sort& sort, const Layout& input,
                       SortLoops loops) {
  const int64_t length = input.shape[1];
  const int64_t width = width_of(input.type);
  const Fold find_extreme =
      machine.kernels.fold_for(sort.descending ? Opcode::maximum : Opcode::minimum, input.type);
  return for_each_row(machine, input.shape[0], length, 0.3, [=](Addresses addresses, int64_t row) {
    constexpr int64_t piece = 4096;
    const std::byte* values = addresses.input<std::byte>(0) + row * length * width;
    int64_t first = 0;
    std::uint64_t best = 0;
    std::uint64_t extreme = 0;
    InterruptionPoll poll;
    for (int64_t start = 0; start < length; start += piece) {
      poll.count(piece);
      std::uint64_t own = 0;
      std::uint64_t rank = 0;
      find_extreme(values + start * width, 1, std::min(piece, length - start), &own);
      loops.find_ranks(sort, &own, 1, &rank);
      if (start == 0 || rank < best || (rank == best && sort.later_first)) {
        best = rank;
        extreme = own;
        first = start;
      }
    }
    addresses.output<int64_t>()[row] =
        first + loops.find_place(values + first * width, std::min(piece, length - first), &extreme,
                                 sort.later_first);
  });
}

}  // namespace

std::optional<Step> prepare_arg_max(const Machine& machine, const Sort& sort,
                                    const Operation& operation) {
  const Layout& input = operation.inputs[0];
  const SortLoops loops = machine.kernels.sort_loops_for(input.type);
  if (loops.pick_rows == nullptr || operation.output().shape[1] != 1 ||
      input.shape[1] > INT32_MAX || (is_float(input.type) && !sort.nan_first)) {
    return std::nullopt;
  }
  const auto prepare_one = input.rank() > 2                       ? prepare_columns
                           : input.shape[1] <= longest_turned_row ? prepare_short_rows
                                                                  : prepare_long_rows;
  return prepare_one(machine, sort, input, loops);
}

}  // namespace tenon::cpu
