#include <cmath>
#include <numeric>

#include "primitives/reference.h"

namespace tenon::reference {
namespace {

template <typename Wide, typename Number>
void sort_as(const Sort& sort, const Operation& operation, Addresses addresses, int64_t first_row,
             int64_t end_row) {
  const Layout& input = operation.inputs[0];
  const int64_t length = input.shape[1];
  const int64_t count = operation.output().shape[1];
  const int64_t inner = input.rank() > 2 ? input.shape[2] : 1;
  CountedVector<Wide> values(length);
  InterruptionPoll poll;
  const auto comes_before = [&](int64_t left, int64_t right) {
    poll.count();
    const auto x = static_cast<Number>(values[left]);
    const auto y = static_cast<Number>(values[right]);
    if (std::isnan(x) != std::isnan(y)) {
      return std::isnan(x) == sort.nan_first;
    }
    if (x < y || y < x) {
      return sort.descending ? y < x : x < y;
    }
    return sort.later_first ? right < left : left < right;
  };
  CountedVector<int64_t> order(length);
  for (int64_t row = first_row * inner; row < end_row * inner; ++row) {
    poll.count();
    load_elements(input.type, addresses.input(0),
                  {row / inner * length * inner + row % inner, length, inner}, values.data());
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + count, order.end(), comes_before);
    std::copy_n(order.begin(), count, addresses.output<int64_t>() + row * count);
  }
}

}  // namespace

void run_rows(const Sort& sort, const Operation& operation, Addresses addresses, int64_t first_row,
              int64_t end_row) {
  const ElementType type = operation.inputs[0].type;
  if (is_float(type)) {
    sort_as<double, double>(sort, operation, addresses, first_row, end_row);
  } else if (is_signed_integer(type)) {
    sort_as<int64_t, int64_t>(sort, operation, addresses, first_row, end_row);
  } else {
    sort_as<int64_t, std::uint64_t>(sort, operation, addresses, first_row, end_row);
  }
}

}  // namespace tenon::reference
