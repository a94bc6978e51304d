// The kernels of primitives/host_kernels.h. None gathers, since that is slow on many CPUs. A sweep
// keeps the labels of up to eight vectors of rows in registers through all the steps of a tree.

#include <algorithm>
#include <array>
#include <cstring>
#include <numbers>

#ifdef __wasm__
// Debian's Highway has no doubles there. The compiler vectorises its portable form instead.
#define HWY_DISABLED_TARGETS HWY_WASM
#endif

#include "cpu/device/cpu_device.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/host.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Bytes = hn::CappedTag<std::int8_t, sweep_group>;
constexpr auto byte_lanes = static_cast<int64_t>(hn::MaxLanes(Bytes()));

/// `length` is at least a vector. A row's last vector may overlap the one before.
template <typename Tag, typename Real, typename Key>
HWY_INLINE void make_keys_by(Tag tag, StridedRows<const Real> numbers, int64_t length, Key missing,
                             StridedRows<Key> keys) {
  constexpr auto lanes = static_cast<int64_t>(hn::MaxLanes(Tag()));
  const auto magnitude = hn::Set(tag, std::numeric_limits<Key>::max());
  const auto infinity = hn::Set(tag, key_of<Key>(std::numeric_limits<Real>::infinity()));
  for (int64_t row = 0; row < numbers.count; ++row) {
    for (int64_t next = 0; next < length; next += lanes) {
      const int64_t start = std::min(next, length - lanes);
      const auto bits = hn::BitCast(tag, hn::LoadU(hn::Rebind<Real, Tag>(), numbers[row] + start));
      const auto key = bits ^ (hn::BroadcastSignBit(bits) & magnitude);
      const auto is_nan = hn::Gt(bits & magnitude, infinity);
      hn::StoreU(hn::IfThenElse(is_nan, hn::Set(tag, missing), key), tag, keys[row] + start);
    }
  }
}

template <typename Real, typename Key>
HWY_FLATTEN void make_keys(StridedRows<const Real> numbers, int64_t length, Key missing,
                           StridedRows<Key> keys) {
  const hn::CappedTag<Key, 32 / sizeof(Key)> tag;
  if (length >= static_cast<int64_t>(hn::MaxLanes(tag))) {
    make_keys_by(tag, numbers, length, missing, keys);
  } else {
    make_keys_by(hn::CappedTag<Key, 1>(), numbers, length, missing, keys);
  }
}

/// How many of a table's row of bounds lie below the key.
template <typename Key>
HWY_INLINE size_t count_below(const Key* bounds, Key key) {
  constexpr size_t fan_out = RankTable<Key>::fan_out;
  const hn::CappedTag<Key, fan_out> tag;
  size_t count = 0;
#pragma GCC unroll 16
  for (size_t start = 0; start < fan_out; start += hn::MaxLanes(tag)) {
    count += hn::CountTrue(tag, hn::Lt(hn::Load(tag, bounds + start), hn::Set(tag, key)));
  }
  return count;
}

template <typename Key>
HWY_FLATTEN void rank(const RankTable<Key>& table, StridedRows<const Key> keys,
                      std::int8_t* HWY_RESTRICT ranks) {
  for (int64_t row = 0; row < keys.count; ++row) {
    const Key key = *keys[row];
    const size_t part = count_below(table.summary, key);
    const size_t below = part * table.fan_out + count_below(table.bounds[part], key);
    ranks[row] = static_cast<std::int8_t>(below - 128);
  }
}

HWY_INLINE hn::Vec<Bytes> splat_byte(std::uint32_t word) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(Bytes(), static_cast<std::int8_t>(word));
#else
  return hn::BitCast(Bytes(), hn::Set(hn::Repartition<std::uint32_t, Bytes>(), word));
#endif
}

template <int vectors>
HWY_INLINE void sweep_vectors(std::span<const SweepStep> steps, const std::int8_t* ranks,
                              std::uint8_t* labels) {
  hn::Vec<Bytes> current[vectors];
#pragma GCC unroll 8
  for (int index = 0; index < vectors; ++index) {
    current[index] = hn::Zero(Bytes());
  }
  for (const SweepStep& step : steps) {
    const auto rank = splat_byte(step.rank);
    const auto from = splat_byte(step.from);
    const auto to = splat_byte(step.to);
    const std::int8_t* column = ranks + step.offset;
#pragma GCC unroll 8
    for (int index = 0; index < vectors; ++index) {
      const auto is_above = hn::Gt(hn::LoadU(Bytes(), column + index * byte_lanes), rank);
      const auto moves = hn::And(is_above, hn::Eq(current[index], from));
      current[index] = hn::IfThenElse(moves, to, current[index]);
    }
  }
#pragma GCC unroll 8
  for (int index = 0; index < vectors; ++index) {
    hn::StoreU(current[index], Bytes(),
               reinterpret_cast<std::int8_t*>(labels) + index * byte_lanes);
  }
}

HWY_FLATTEN void sweep(std::span<const SweepStep> steps, const std::int8_t* ranks, int64_t rows,
                       std::uint8_t* labels) {
  constexpr int many = std::min<int64_t>(8, sweep_rows / byte_lanes);
  constexpr int few = std::min<int64_t>(8, sweep_group / byte_lanes);
  int64_t row = 0;
  for (; rows - row > (many - few) * byte_lanes; row += many * byte_lanes) {
    sweep_vectors<many>(steps, ranks + row, labels + row);
  }
  for (; row < rows; row += few * byte_lanes) {
    sweep_vectors<few>(steps, ranks + row, labels + row);
  }
}

/// A dot product is split into this many sums, whatever the width of a vector.
constexpr int64_t partial_sums = 4;

template <typename Tag>
HWY_INLINE hn::Vec<Tag> load_doubles(Tag tag, const double* source) {
  return hn::LoadU(tag, source);
}

template <typename Tag>
HWY_INLINE hn::Vec<Tag> load_doubles(Tag tag, const float* source) {
  return hn::PromoteTo(tag, hn::LoadU(hn::Rebind<float, Tag>(), source));
}

/// Several rows go together, so that their sums overlap.
template <int count, typename Real>
HWY_INLINE void dot_together(StridedRows<const Real> rows, std::span<const double> weights,
                             StridedRows<double> sums, int64_t first) {
  const hn::CappedTag<double, partial_sums> tag;
  constexpr auto lanes = static_cast<int64_t>(hn::MaxLanes(tag));
  constexpr int vectors = partial_sums / lanes;
  hn::Vec<decltype(tag)> partial[count * vectors];
#pragma GCC unroll 16
  for (int index = 0; index < count * vectors; ++index) {
    partial[index] = hn::Zero(tag);
  }
  const int64_t whole = std::ssize(weights) / partial_sums * partial_sums;
  for (int64_t start = 0; start < whole; start += partial_sums) {
#pragma GCC unroll 16
    for (int index = 0; index < count * vectors; ++index) {
      const int64_t column = start + index % vectors * lanes;
      const auto values = load_doubles(tag, rows[first + index / vectors] + column);
      partial[index] += values * hn::LoadU(tag, weights.data() + column);
    }
  }
  double parts[count][partial_sums];
#pragma GCC unroll 16
  for (int index = 0; index < count * vectors; ++index) {
    hn::StoreU(partial[index], tag, parts[index / vectors] + index % vectors * lanes);
  }
  for (int row = 0; row < count; ++row) {
    double sum = (parts[row][0] + parts[row][2]) + (parts[row][1] + parts[row][3]);
    for (int64_t column = whole; column < std::ssize(weights); ++column) {
      sum += rows[first + row][column] * weights[column];
    }
    *sums[first + row] = sum;
  }
}

template <typename Real>
HWY_FLATTEN void dot(StridedRows<const Real> rows, std::span<const double> weights,
                     StridedRows<double> sums) {
  constexpr int together = 4;
  int64_t row = 0;
  for (; row + together <= rows.count; row += together) {
    dot_together<together>(rows, weights, sums, row);
  }
  for (; row < rows.count; ++row) {
    dot_together<1>(rows, weights, sums, row);
  }
}

template <Measure kind, int count, typename Tag, typename Real>
HWY_INLINE void measure_together(Tag tag, StridedRows<const Real> rows, const Real* panel,
                                 StridedRows<Real> sums, int64_t first) {
  constexpr auto lanes = static_cast<int64_t>(hn::MaxLanes(Tag()));
  constexpr int vectors = panel_width / lanes;
  hn::Vec<Tag> totals[count * vectors];
#pragma GCC unroll 16
  for (int index = 0; index < count * vectors; ++index) {
    totals[index] = hn::Zero(tag);
  }
  for (int64_t column = 0; column < rows.stride; ++column) {
#pragma GCC unroll 16
    for (int index = 0; index < count * vectors; ++index) {
      const auto left = hn::Set(tag, rows[first + index / vectors][column]);
      const auto right = hn::LoadU(tag, panel + column * panel_width + index % vectors * lanes);
      totals[index] += kind == Measure::product ? left * right : (left - right) * (left - right);
    }
  }
#pragma GCC unroll 16
  for (int index = 0; index < count * vectors; ++index) {
    hn::StoreU(totals[index], tag, sums[first + index / vectors] + index % vectors * lanes);
  }
}

template <Measure kind, typename Real>
HWY_INLINE void measure_rows(StridedRows<const Real> rows, const Real* panel,
                             StridedRows<Real> sums) {
  constexpr hn::CappedTag<Real, panel_width> tag;
  // That makes eight vectors of sums.
  constexpr int together = std::max<int>(1, 8 * hn::MaxLanes(tag) / panel_width);
  int64_t row = 0;
  for (; row + together <= rows.count; row += together) {
    measure_together<kind, together>(tag, rows, panel, sums, row);
  }
  for (; row < rows.count; ++row) {
    measure_together<kind, 1>(tag, rows, panel, sums, row);
  }
}

template <typename Real>
HWY_FLATTEN void measure(Measure kind, StridedRows<const Real> rows, const Real* panel,
                         StridedRows<Real> sums) {
  if (kind == Measure::product) {
    measure_rows<Measure::product>(rows, panel, sums);
  } else {
    measure_rows<Measure::squared_distance>(rows, panel, sums);
  }
}

using Doubles = hn::ScalableTag<double>;
using Reals = hn::Vec<Doubles>;
constexpr auto real_lanes = static_cast<int64_t>(hn::MaxLanes(Doubles()));

HWY_INLINE Reals real(double value) {
  return hn::Set(Doubles(), value);
}

/// Adding it rounds a small number to an integer, which is then in the sum's low bits.
constexpr double rounder = 0x1.8p52;

HWY_INLINE Reals power_of_two(Reals exponent) {
  const hn::RebindToUnsigned<Doubles> words;
  return hn::BitCast(Doubles(),
                     hn::ShiftLeft<52>(hn::BitCast(words, exponent + real(rounder + 1023))));
}

/// e^x = 2^n e^r, where |r| <= ln(2) / 2 and e^r is its series up to r^13.
HWY_INLINE Reals exponential(Reals x) {
  // Beyond these the result is 0 or infinite. NaN passes both tests.
  x = hn::IfThenElse(hn::Lt(x, real(-750)), real(-750), x);
  x = hn::IfThenElse(hn::Gt(x, real(710)), real(710), x);
  const Reals n = (x * real(std::numbers::log2e) + real(rounder)) - real(rounder);
  // The first part of ln(2) is so short that its product with n is exact.
  const Reals r = (x - n * real(0x1.62e42feep-1)) - n * real(0x1.a39ef35793c76p-33);
  // The even and the odd terms from r^2 on are two chains that run side by side.
  const Reals square = r * r;
  Reals even = real(1.0 / 479001600);
  Reals odd = real(1.0 / 6227020800);
  double factorial = 479001600;
#pragma GCC unroll 5
  for (int power = 10; power >= 2; power -= 2) {
    factorial /= (power + 1) * (power + 2);
    even = even * square + real(1 / factorial);
    odd = odd * square + real(1 / (factorial * (power + 1)));
  }
  const Reals series = real(1) + (r + square * (even + odd * r));
  // In two factors, since 2^n itself may be out of range.
  const Reals half = (n * real(0.5) + real(rounder)) - real(rounder);
  return series * power_of_two(half) * power_of_two(n - half);
}

HWY_FLATTEN void exponentiate(std::span<double> values) {
  const auto in_place = [](double* start) HWY_ATTR {
    hn::StoreU(exponential(hn::LoadU(Doubles(), start)), Doubles(), start);
  };
  for (; std::ssize(values) >= real_lanes; values = values.subspan(real_lanes)) {
    in_place(values.data());
  }
  if (!values.empty()) {
    std::array<double, real_lanes> padded{};
    std::ranges::copy(values, padded.begin());
    in_place(padded.data());
    std::copy_n(padded.begin(), values.size(), values.begin());
  }
}

constexpr HostKernels table = {{make_keys<float, std::int32_t>, rank<std::int32_t>},
                               {make_keys<double, int64_t>, rank<int64_t>},
                               {dot<float>, measure<float>},
                               {dot<double>, measure<double>},
                               byte_lanes,
                               sweep,
                               exponentiate};

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const tenon::HostKernels& tenon::cpu::host_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table);
}
#endif
