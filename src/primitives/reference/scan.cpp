#include <cmath>

#include "primitives/reference.h"

namespace tenon::reference {
namespace {

double combine(Scan::Kind kind, double total, double value) {
  if (kind != Scan::Kind::log_sum_exp) {
    return kind == Scan::Kind::sum ? total + value : total * value;
  }
  // The difference of two equal infinities would be NaN.
  const double distance = total == value ? 0 : std::abs(total - value);
  return std::max(total, value) + std::log1p(std::exp(-distance));
}

/// Unsigned arithmetic wraps where signed overflow would be undefined.
int64_t combine(Scan::Kind kind, int64_t total, int64_t value) {
  const auto left = static_cast<std::uint64_t>(total);
  const auto right = static_cast<std::uint64_t>(value);
  return static_cast<int64_t>(kind == Scan::Kind::sum ? left + right : left * right);
}

template <typename Wide>
void scan_as(const Scan& scan, const Operation& operation, Addresses addresses, int64_t first_row,
             int64_t end_row) {
  const ElementType type = operation.output().type;
  const int64_t length = operation.output().shape[1];
  const int64_t inner = operation.output().rank() > 2 ? operation.output().shape[2] : 1;
  Wide identity = scan.kind == Scan::Kind::product ? 1 : 0;
  if (scan.kind == Scan::Kind::log_sum_exp) {
    identity = -std::numeric_limits<Wide>::infinity();
  }
  CountedVector<Wide> values(length);
  InterruptionPoll poll;
  for (int64_t row = first_row * inner; row < end_row * inner; ++row) {
    const int64_t first = row / inner * length * inner + row % inner;
    const Run run = scan.reverse ? Run{first + (length - 1) * inner, length, -inner}
                                 : Run{first, length, inner};
    load_elements(type, addresses.input(0), run, values.data());
    Wide total = identity;
    for (Wide& value : values) {
      poll.count();
      const Wide before = total;
      total = combine(scan.kind, total, value);
      value = scan.exclusive ? before : total;
    }
    store_elements(type, addresses.output(), run, values.data());
  }
}

}  // namespace

void run_rows(const Scan& scan, const Operation& operation, Addresses addresses, int64_t first_row,
              int64_t end_row) {
  if (is_float(operation.output().type)) {
    scan_as<double>(scan, operation, addresses, first_row, end_row);
  } else {
    scan_as<int64_t>(scan, operation, addresses, first_row, end_row);
  }
}

}  // namespace tenon::reference
