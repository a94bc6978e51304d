#include <cmath>
#include <complex>

#include "primitives/reference.h"
#include "primitives/reference/moving.h"
#include "primitives/reference/opcodes.h"

namespace tenon::reference {
namespace {

/// Calls visit(place, value) for each update.
template <typename Wide, typename Visitor>
void for_each_value(const Scatter& scatter, const Operation& operation, Addresses addresses,
                    Visitor visit) {
  CountedVector<Wide> values;
  for_each_update(scatter, operation, addresses, [&](Run from, Run to) {
    values.resize(from.count);
    load_elements(operation.output().type, addresses.input(0), from, values.data());
    for (int64_t i = 0; i < from.count; ++i) {
      visit(to.offset + i * to.stride, values[i]);
    }
  });
}

template <typename Wide>
void combine(Opcode opcode, const Scatter& scatter, const Operation& operation,
             Addresses addresses) {
  const bool is_signed = is_signed_integer(operation.output().type);
  CountedVector<Wide> totals = read_all<Wide>(operation.output(), addresses.output());
  for_each_value<Wide>(scatter, operation, addresses, [&](int64_t place, Wide value) {
    if constexpr (std::is_floating_point_v<Wide>) {
      totals[place] = apply_binary(opcode, totals[place], value);
    } else {
      totals[place] = static_cast<Wide>(apply_integer(opcode, totals[place], value, is_signed));
    }
  });
  write_all(operation.output(), addresses.output(), totals);
}

template <typename Complex>
void combine_complex(const Scatter& scatter, const Operation& operation, Addresses addresses) {
  for_each_update(scatter, operation, addresses, [&](Run from, Run to) {
    for (int64_t i = 0; i < from.count; ++i) {
      // A constant need not be aligned.
      Complex value;
      const int64_t place = (from.offset + i * from.stride) * int64_t{sizeof value};
      std::memcpy(&value, addresses.input<std::byte>(0) + place, sizeof value);
      Complex& total = addresses.output<Complex>()[to.offset + i * to.stride];
      total = scatter.kind == Scatter::Kind::product ? total * value : total + value;
    }
  });
}

/// How many values meet at each place of the output, with the one that is there.
CountedVector<int64_t> group_sizes(const Scatter& scatter, const Operation& operation,
                                   Addresses addresses) {
  CountedVector<int64_t> sizes(operation.output().size(), 1);
  for_each_value<int64_t>(scatter, operation, addresses,
                          [&](int64_t place, int64_t /*value*/) { ++sizes[place]; });
  return sizes;
}

void average_reals(const Scatter& scatter, const Operation& operation, Addresses addresses) {
  const CountedVector<int64_t> sizes = group_sizes(scatter, operation, addresses);
  CountedVector<double> sums = read_all<double>(operation.output(), addresses.output());
  // The sum of the shares stands in where the sum itself overflows.
  CountedVector<double> shares(sums.size());
  InterruptionPoll poll;
  for (size_t place = 0; place < sums.size(); ++place) {
    poll.count();
    shares[place] = sums[place] / static_cast<double>(sizes[place]);
  }
  for_each_value<double>(scatter, operation, addresses, [&](int64_t place, double value) {
    sums[place] += value;
    shares[place] += value / static_cast<double>(sizes[place]);
  });
  for (size_t place = 0; place < sums.size(); ++place) {
    poll.count();
    if (std::isfinite(sums[place])) {
      shares[place] = sums[place] / static_cast<double>(sizes[place]);
    }
  }
  write_all(operation.output(), addresses.output(), shares);
}

/// Sums quotients and remainders apart, so nothing overflows. Signed values are raised by 2^63 to
/// make them unsigned, and unsigned division rounds down.
void average_integers(const Scatter& scatter, const Operation& operation, Addresses addresses) {
  const std::uint64_t raise = is_signed_integer(operation.output().type) ? 1ULL << 63 : 0;
  const CountedVector<int64_t> sizes = group_sizes(scatter, operation, addresses);
  CountedVector<int64_t> values = read_all<int64_t>(operation.output(), addresses.output());
  CountedVector<std::uint64_t> quotients(values.size());
  CountedVector<std::uint64_t> remainders(values.size());
  const auto add = [&](int64_t place, int64_t value) {
    const auto size = static_cast<std::uint64_t>(sizes[place]);
    const std::uint64_t raised = static_cast<std::uint64_t>(value) + raise;
    const std::uint64_t rest = remainders[place] + raised % size;
    quotients[place] += raised / size + rest / size;
    remainders[place] = rest % size;
  };
  InterruptionPoll poll;
  for (int64_t place = 0; place < std::ssize(values); ++place) {
    poll.count(10);
    add(place, values[place]);
  }
  for_each_value<int64_t>(scatter, operation, addresses, add);
  std::ranges::transform(quotients, values.begin(),
                         [&](std::uint64_t mean) { return static_cast<int64_t>(mean - raise); });
  write_all(operation.output(), addresses.output(), values);
}

}  // namespace

void run(const Scatter& scatter, const Operation& operation, Addresses addresses) {
  const bool real = is_float(operation.output().type);
  if (scatter.kind == Scatter::Kind::replace) {
    const int64_t width = width_of(operation.output().type);
    for_each_update(scatter, operation, addresses, [&](Run from, Run to) {
      copy_run(width, addresses.input<std::byte>(0), from, addresses.output<std::byte>(), to);
    });
  } else if (scatter.kind == Scatter::Kind::mean) {
    (real ? average_reals : average_integers)(scatter, operation, addresses);
  } else if (operation.output().type == ElementType::complex64) {
    combine_complex<std::complex<float>>(scatter, operation, addresses);
  } else if (operation.output().type == ElementType::complex128) {
    combine_complex<std::complex<double>>(scatter, operation, addresses);
  } else if (real) {
    combine<double>(opcode_of(scatter.kind), scatter, operation, addresses);
  } else {
    combine<int64_t>(opcode_of(scatter.kind), scatter, operation, addresses);
  }
}

}  // namespace tenon::reference
