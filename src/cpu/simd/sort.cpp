// The loops of sort_kernels.h. Most are plain C++ over the type, which the compiler vectorises.

#include <algorithm>
#include <bit>
#include <limits>

#define TENON_SKIPS_SSE4
#include "cpu/device/native_types.h"
#include "cpu/simd/sort_kernels.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/sort.cpp"
#include <hwy/foreach_target.h>
// It must follow that.
#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

using std::uint64_t;

template <typename T>
HWY_INLINE bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression): it finds NaN in any type.
}

/// An index that takes as many lanes as the elements do, or more.
template <typename T>
using IndexFor = std::conditional_t<sizeof(T) == 8, int64_t, std::int32_t>;

template <typename T>
void find_ranks(const Sort& sort, const void* values, int64_t count, uint64_t* __restrict ranks) {
  using Bits = std::make_unsigned_t<IndexFor<T>>;
  constexpr Bits ones = ~Bits{0};
  constexpr Bits top = ~(ones >> 1);
  const Bits flip = sort.descending ? ones : 0;
  const Bits nan_rank = sort.nan_first ? 0 : ones;
  for (int64_t i = 0; i < count; ++i) {
    const T value = read_element<T>(values, i);
    if constexpr (std::is_integral_v<T>) {
      ranks[i] = static_cast<Bits>(value) ^ top ^ flip;
    } else {
      // Adding 0 turns -0 into 0.
      const auto bits = std::bit_cast<Bits>(value + T{0});
      // Shifts and masks, since SSE2 compares no 64-bit integers.
      constexpr int last = 8 * sizeof(Bits) - 1;
      constexpr auto infinity = std::bit_cast<Bits>(std::numeric_limits<T>::infinity());
      const Bits rank = bits ^ ((0 - (bits >> last)) | top) ^ flip;
      const Bits if_nan = 0 - ((infinity - (bits & ~top)) >> last);
      ranks[i] = (rank & ~if_nan) | (nan_rank & if_nan);
    }
  }
}

/// The element itself, or one that falls as it rises.
template <typename T>
HWY_INLINE T mirrored(T x, IndexFor<T> ones_if_so) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(x ^ static_cast<T>(ones_if_so));
  } else {
    constexpr auto sign = std::numeric_limits<IndexFor<T>>::min();
    return std::bit_cast<T>(std::bit_cast<IndexFor<T>>(x) ^ (ones_if_so & sign));
  }
}

/// The rows are walked from the end that wins a tie.
template <typename T>
void pick_rows(const Sort& sort, Block<const void> values, int64_t rows, int64_t columns,
               int64_t* __restrict picked) {
  using Index = IndexFor<T>;
  const Index mirror = sort.descending ? 0 : -1;
  const Index step = sort.later_first ? -1 : 1;
  auto row = static_cast<Index>(sort.later_first ? rows - 1 : 0);
  HWY_ALIGN T best[picked_columns];
  HWY_ALIGN Index places[picked_columns];
  for (int64_t column = 0; column < columns; ++column) {
    best[column] = mirrored(read_element<T>(values.data, row * values.stride + column), mirror);
    places[column] = row;
  }
  InterruptionPoll poll;
  for (int64_t done = 1; done < rows; ++done) {
    row += step;
    poll.count(columns);
    const T* line = static_cast<const T*>(values.data) + row * values.stride;
    for (int64_t column = 0; column < columns; ++column) {
      const T x = mirrored(read_element<T>(line, column), mirror);
      const T so_far = best[column];
      const Index place = places[column];
      const bool stays = (x <= so_far) | is_nan(so_far);
      best[column] = stays ? so_far : x;
      places[column] = stays ? place : row;
    }
  }
  std::copy_n(places, columns, picked);
}

template <typename T>
int64_t find_place(const void* values, int64_t count, const void* wanted, bool is_last) {
  const T value = read_element<T>(wanted, 0);
  // A NaN is there only if it is the one that is wanted.
  const auto matches = [=](int64_t place) HWY_ATTR {
    const T x = read_element<T>(values, place);
    return (x == value) | is_nan(x);
  };
  constexpr int64_t block = 64 / sizeof(T);
  int64_t passed = 0;
  for (; passed + block < count; passed += block) {
    const int64_t first = is_last ? count - passed - block : passed;
    std::conditional_t<sizeof(T) == 1, std::uint8_t, IndexFor<T>> any = 0;
#pragma GCC unroll 1
    for (int64_t i = 0; i < block; ++i) {
      any |= matches(first + i);
    }
    if (any != 0) {
      break;
    }
  }
  int64_t place = is_last ? count - 1 - passed : passed;
  while (!matches(place)) {
    place += is_last ? -1 : 1;
  }
  return place;
}

SortLoops sort_loops_for(ElementType type) {
  return with_native_type(
      type, []<typename T>(T) { return SortLoops{find_ranks<T>, pick_rows<T>, find_place<T>}; });
}

void count_places(const uint64_t* ranks, int64_t rows, int64_t length, bool later_first,
                  int64_t* places) {
  const hn::ScalableTag<uint64_t> tag;
  constexpr auto together = static_cast<int64_t>(hn::MaxLanes(tag));
  // Equal ranks are told apart by their indices, which run the other way if the later is first.
  const uint64_t flip = later_first ? ~uint64_t{0} : 0;
  for (; rows > 0; --rows, ranks += length, places += length) {
    for (int64_t first = 0; first < length; first += together) {
      const auto own = hn::LoadU(tag, ranks + first);
      const auto indices = hn::Xor(hn::Iota(tag, first), hn::Set(tag, flip));
      const int64_t end = std::min(first + together, length);
      auto below = hn::Zero(tag);
      auto above = hn::Zero(tag);
      const auto count = [&](auto& total, auto holds) HWY_ATTR {
        total = hn::IfThenElse(holds, total + hn::Set(tag, 1), total);
      };
      // Of the others that win a tie, those that are not above it come before it.
      const auto [winners, last_winner] =
          later_first ? std::pair(end, length) : std::pair(int64_t{0}, first);
      const auto [losers, last_loser] =
          later_first ? std::pair(int64_t{0}, first) : std::pair(end, length);
      for (int64_t i = winners; i < last_winner; ++i) {
        count(above, hn::Lt(own, hn::Set(tag, ranks[i])));
      }
      for (int64_t i = losers; i < last_loser; ++i) {
        count(below, hn::Lt(hn::Set(tag, ranks[i]), own));
      }
      for (int64_t i = first; i < end; ++i) {
        const auto other = hn::Set(tag, ranks[i]);
        const auto wins_tie = hn::Lt(hn::Set(tag, static_cast<uint64_t>(i) ^ flip), indices);
        count(below, hn::Or(hn::Lt(other, own), hn::And(hn::Eq(other, own), wins_tie)));
      }
      const auto all = below + hn::Set(tag, static_cast<uint64_t>(last_winner - winners)) - above;
      hn::StoreU(all, tag, reinterpret_cast<uint64_t*>(places + first));
    }
  }
}

SortKernels table() {
  return {sort_loops_for, count_places};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::SortKernels tenon::cpu::sort_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
