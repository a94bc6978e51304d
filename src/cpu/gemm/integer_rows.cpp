// Integer matmuls that no panel serves: a row of the result is a sum of the right operand's rows.
// Sums wrap, so either sign takes unsigned arithmetic.

#include "cpu/device/native_types.h"
#include "cpu/device/steps.h"

namespace tenon::cpu {
namespace {

/// The sums of this many columns stay in registers.
constexpr int64_t together = 4;
constexpr int64_t most_small_products = 512;

template <typename T, int64_t Columns>
void sum_columns(const T* left, const T* right, const Layout& layout, T* output) {
  const int64_t down = layout.stride(-2);
  const int64_t across = layout.stride(-1);
  std::array<T, Columns> sums{};
  for (int64_t k = 0, k_size = layout.extent(-2); k < k_size; ++k) {
    const T factor = read_element<T>(left, k);
    for (int64_t column = 0; column < Columns; ++column) {
      sums[column] += factor * read_element<T>(right, k * down + column * across);
    }
  }
  std::ranges::copy(sums, output);
}

template <typename T>
Step prepare_as(const Machine& machine, const Operation& operation) {
  return {[&](const Launch& launch) {
    const Layout& left = operation.inputs[0];
    const Layout& right = operation.inputs[1];
    const int64_t rows = left.extent(-2);
    const int64_t columns = right.extent(-1);
    const auto multiply = [&](int64_t begin, int64_t end, int) {
      InterruptionPoll poll;
      for (int64_t batch = begin / rows; begin < end; ++batch) {
        const T* factors = launch.addresses.input<T>(0) + left.offset_at(batch, left.rank() - 2);
        const T* matrix = launch.addresses.input<T>(1) + right.offset_at(batch, right.rank() - 2);
        for (; begin < std::min(end, (batch + 1) * rows); ++begin) {
          const T* row = factors + (begin - batch * rows) * left.stride(-2);
          T* output = launch.addresses.output<T>() + begin * columns;
          for (int64_t column = 0; column < columns;) {
            poll.count(1 + left.extent(-1));
            const bool is_whole = column + together <= columns;
            const T* top = matrix + column * right.stride(-1);
            if (is_whole) {
              sum_columns<T, together>(row, top, right, output + column);
            } else {
              sum_columns<T, 1>(row, top, right, output + column);
            }
            column += is_whole ? together : 1;
          }
        }
      }
    };
    machine.for_ranges(operation.output().size() / columns,
                       static_cast<double>(10 + columns * left.extent(-1)), multiply);
  }};
}

}  // namespace

std::optional<Step> prepare_by_rows(const Machine& machine, const MatMul& matmul,
                                    const Operation& operation) {
  const Layout& right = operation.inputs[1];
  const auto extras = std::span(operation.inputs).subspan(2);
  if (!is_integer(right.type) || right.packing != 0 || matmul.epilogue.has_activation() ||
      std::ranges::any_of(extras, &Layout::is_present)) {
    return std::nullopt;
  }
  if (width_of(right.type) == sizeof(std::uint64_t)) {
    return prepare_as<std::uint64_t>(machine, operation);
  }
  const bool is_small =
      operation.inputs[0].extent(-2) * right.extent(-2) <= most_small_products / right.extent(-1);
  const bool has_panels = right.type == ElementType::int32 && !is_small;
  return width_of(right.type) != sizeof(std::uint32_t) || has_panels
             ? std::nullopt
             : std::optional(prepare_as<std::uint32_t>(machine, operation));
}

}  // namespace tenon::cpu
