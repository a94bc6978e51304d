// Scan. A strip of columns goes down a slab together. Floats are summed in float64.

#include "cpu/device/native_types.h"
#include "cpu/reduce/rows.h"

namespace tenon::cpu {
namespace {

constexpr int64_t strip = 1024;
/// Fewer columns than this each keep their total in a register.
constexpr int64_t narrow = 8;

/// `columns` neighbours, from the element `first` on. A step to the next row is `step` elements.
struct Strip {
  int64_t first;
  int64_t step;
  int64_t rows;
  int64_t columns;
  /// Several small slabs that follow each other go together.
  int64_t slabs;
};

using Walk = void (*)(const Strip&, ScanRow, bool is_exclusive, const void* input, void* output);

template <typename T, bool IsProduct>
void walk(const Strip& area, ScanRow scan_row, bool is_exclusive, const void* input, void* output) {
  using Total = RunningTotal<T>;
  constexpr Total start = IsProduct ? 1 : 0;
  const auto advance = [=](Total& total, int64_t place) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number.
    const auto value = static_cast<Total>(read_element<T>(input, place));
    const Total after = IsProduct ? total * value : total + value;
    write_element(output, place, static_cast<T>(is_exclusive ? total : after));
    total = after;
  };
  const auto [first, step, rows, columns, slabs] = area;
  if (slabs > 1) {
    const auto walk_down = [&](int64_t top) {
      Total total = start;
      for (int64_t row = 0; row < area.rows; ++row) {
        advance(total, top + row * area.step);
      }
    };
    for (int64_t slab = 0; slab < slabs; ++slab) {
      for (int64_t column = 0; column < columns; ++column) {
        walk_down(first + slab * rows * columns + column);
      }
    }
    return;
  }
  if (columns < narrow) {
    for (int64_t column = first; column < first + columns; ++column) {
      Total total = start;
      for_each_piece(rows, [&](int64_t top, int64_t count) {
        for (int64_t row = top; row < top + count; ++row) {
          advance(total, column + row * step);
        }
      });
    }
    return;
  }
  alignas(64) std::array<Total, strip> totals;
  std::fill_n(totals.begin(), columns, start);
  InterruptionPoll poll;
  for (int64_t row = 0; row < rows; ++row) {
    poll.count(columns);
    const int64_t place = first + row * step;
    scan_row(static_cast<const T*>(input) + place, totals.data(), static_cast<T*>(output) + place,
             columns, is_exclusive);
  }
}

}  // namespace

Step prepare(const Machine& machine, const Scan& scan, const Operation& operation) {
  const Layout& layout = operation.output();
  const Walk chosen = with_native_type(layout.type, [&]<typename T>(T) -> Walk {
    return scan.kind == Scan::Kind::product ? walk<T, true> : walk<T, false>;
  });
  if (chosen == nullptr || scan.kind == Scan::Kind::log_sum_exp) {
    return share_rows(machine, scan, operation);
  }
  const ScanRow scan_row = machine.kernels.scan_row_for(
      scan.kind == Scan::Kind::product ? Opcode::multiply : Opcode::add, layout.type);
  const int64_t length = layout.shape[1];
  const int64_t inner = layout.rank() > 2 ? layout.shape[2] : 1;
  const int64_t pieces = ceil_div(inner, strip);
  const int64_t start = scan.reverse ? (length - 1) * inner : 0;
  return {[=, &machine, &scan, &layout](const Launch& launch) {
    const auto cycles = static_cast<double>(10 + 2 * length * std::min(inner, strip));
    machine.for_ranges(layout.shape[0] * pieces, cycles, [&](int64_t begin, int64_t end, int) {
      const int64_t together = inner < narrow && length <= strip ? end - begin : 1;
      for (int64_t task = begin; task < end; task += together) {
        const int64_t slab = pieces == 1 ? task : task / pieces;
        const int64_t column = (task - slab * pieces) * strip;
        chosen({slab * length * inner + start + column, scan.reverse ? -inner : inner, length,
                std::min(strip, inner - column), together},
               scan_row, scan.exclusive, launch.addresses.input(0), launch.addresses.output());
      }
    });
  }};
}

}  // namespace tenon::cpu
