#include <cmath>

#include "primitives/reference.h"

namespace tenon::reference {
namespace {

using Kind = Reduce::Kind;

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

template <typename Wide, typename Number>
void reduce_as(Kind kind, const Operation& operation, Addresses addresses) {
  const Layout& input = operation.inputs[0];
  const int64_t length = input.shape[1];
  const int64_t inner = input.shape[2];
  const std::vector<Wide> values = read_all<Wide>(input, addresses.input(0));
  std::vector<Wide> results(operation.output().size());
  for (int64_t position = 0; position < std::ssize(results); ++position) {
    const int64_t first = position / inner * length * inner + position % inner;
    auto total = identity<Number>(kind, input.type);
    for (int64_t i = 0; i < length; ++i) {
      total = combine(kind, total, static_cast<Number>(values[first + i * inner]));
    }
    if (kind == Kind::mean && (length > 0 || std::is_floating_point_v<Number>)) {
      total /= static_cast<Number>(length);
    }
    results[position] = static_cast<Wide>(total);
  }
  write_all(operation.output(), addresses.output(), results);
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
