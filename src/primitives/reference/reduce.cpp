#include <cmath>

#include "primitives/reference.h"

namespace tenon::reference {
namespace {

using Kind = Reduce::Kind;

/// This many are widened at a time. All at once could take eight times the input's memory.
constexpr int64_t block_elements = 4096;

/// The value that `kind` gives for no elements.
template <typename Number>
Number identity(Kind kind, ElementType type) {
  if (kind != Kind::minimum && kind != Kind::maximum) {
    return kind == Kind::product ? 1 : 0;
  }
  if constexpr (std::is_floating_point_v<Number>) {
    const Number infinity = std::numeric_limits<Number>::infinity();
    return kind == Kind::minimum ? infinity : -infinity;
  } else {
    const int64_t bits = type == ElementType::boolean ? 1 : 8 * width_of(type);
    const Number largest = std::numeric_limits<Number>::max() >> (64 - bits);
    const Number smallest = std::is_signed_v<Number> ? ~largest : 0;
    return kind == Kind::minimum ? largest : smallest;
  }
}

template <typename Number>
Number combine(Kind kind, Number total, Number value) {
  // Unsigned arithmetic wraps where signed overflow would be undefined.
  using Wrapping = std::conditional_t<std::is_integral_v<Number>, std::uint64_t, Number>;
  if (kind == Kind::minimum || kind == Kind::maximum) {
    const bool is_better = kind == Kind::minimum ? value < total : value > total;
    return is_better || std::isnan(value) ? value : total;
  }
  const auto left = static_cast<Wrapping>(total);
  const auto right = static_cast<Wrapping>(value);
  return static_cast<Number>(kind == Kind::product ? left * right : left + right);
}

/// Combines into `totals` the columns of one slab that start at `offset`. `values` is scratch.
template <typename Wide, typename Number>
void combine_rows(Kind kind, const Layout& input, const void* memory, int64_t offset,
                  std::vector<Number>& totals, std::vector<Wide>& values, InterruptionPoll& poll) {
  const int64_t length = input.shape[1];
  const int64_t inner = input.shape[2];
  const int64_t width = std::ssize(totals);
  // Whole rows follow each other, so several can be read at once.
  const int64_t rows_at_once = width == inner ? block_elements / width : 1;
  for (int64_t row = 0; row < length; row += rows_at_once) {
    values.resize(std::min(rows_at_once, length - row) * width);
    load_elements(input.type, memory, {offset + row * inner, std::ssize(values)}, values.data());
    poll.count(std::ssize(values));
    for (auto value = values.begin(); value != values.end();) {
      for (Number& total : totals) {
        total = combine(kind, total, static_cast<Number>(*value++));
      }
    }
  }
}

template <typename Wide, typename Number>
void reduce_as(Kind kind, const Operation& operation, Addresses addresses) {
  const Layout& input = operation.inputs[0];
  const int64_t length = input.shape[1];
  const int64_t inner = input.shape[2];
  const bool divides = kind == Kind::mean && (length > 0 || std::is_floating_point_v<Number>);
  std::vector<Number> totals;
  std::vector<Wide> values;
  InterruptionPoll poll;
  for (int64_t slab = 0; slab < input.shape[0]; ++slab) {
    for (int64_t first = 0; first < inner; first += block_elements) {
      poll.count();
      totals.assign(std::min(block_elements, inner - first), identity<Number>(kind, input.type));
      combine_rows(kind, input, addresses.input(0), slab * length * inner + first, totals, values,
                   poll);
      values.clear();
      for (const Number total : totals) {
        values.push_back(static_cast<Wide>(divides ? total / static_cast<Number>(length) : total));
      }
      store_elements(operation.output().type, addresses.output(),
                     {slab * inner + first, std::ssize(values)}, values.data());
    }
  }
}

}  // namespace

void run(const Reduce& reduce, const Operation& operation, Addresses addresses) {
  const ElementType type = operation.output().type;
  if (is_float(type)) {
    reduce_as<double, double>(reduce.kind, operation, addresses);
  } else if (is_signed_integer(type)) {
    reduce_as<int64_t, int64_t>(reduce.kind, operation, addresses);
  } else {
    reduce_as<int64_t, std::uint64_t>(reduce.kind, operation, addresses);
  }
}

}  // namespace tenon::reference
