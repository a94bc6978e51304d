#pragma once

// The SIMD loops that the CPU's back end lends to operators that run on the host. Each gives the
// same bits on every instruction set: none fuses a product with a sum, and the order of a sum
// depends only on its length.

#include <bit>
#include <limits>
#include <span>

#include "base/types.h"

namespace tenon {

/// Sweeps work on tiles of at most this many rows, with a byte for each row.
inline constexpr int64_t sweep_rows = 256;
/// A sweep reads and writes whole groups of this many rows.
inline constexpr int64_t sweep_group = 64;

/// The rows that have the label `from`, and a rank above `rank` in one column, get the label `to`.
/// A word holds its byte four times, so that a load alone fills a vector with it.
struct SweepStep {
  /// Where the column's ranks start.
  std::uint32_t offset;
  std::uint32_t rank;
  std::uint32_t from;
  std::uint32_t to;
};

/// The bits of a float, rearranged so that they rise with the number. The key of -0 is -1.
template <typename Key, typename Real>
Key key_of(Real number) {
  const auto bits = std::bit_cast<Key>(number);
  return bits < 0 ? bits ^ std::numeric_limits<Key>::max() : bits;
}

/// A key's rank is the number of bounds below it, less 128.
template <typename Key>
struct alignas(64) RankTable {
  static constexpr int64_t fan_out = 16;
  /// The last place is never used, so that a rank fits a byte.
  static constexpr int64_t capacity = fan_out * fan_out - 1;

  /// In rising order, and padded with the highest key.
  Key bounds[fan_out][fan_out];
  /// The last of each row of `bounds`.
  Key summary[fan_out];
};

/// A matrix whose rows lie `stride` elements apart.
template <typename T>
struct StridedRows {
  T* data;
  int64_t count;
  int64_t stride;

  T* operator[](int64_t row) const { return data + row * stride; }
};

/// A panel holds this many vectors, as row-major [length, panel_width].
inline constexpr int64_t panel_width = 16;

enum class Measure : std::uint8_t { product, squared_distance };

/// For keys of int32_t or int64_t.
template <typename Key>
struct KeyKernels {
  using Real = std::conditional_t<sizeof(Key) == sizeof(float), float, double>;

  /// For the first `length` numbers of each row: key_of(number), or `missing` for NaN.
  void (*make_keys)(StridedRows<const Real> numbers, int64_t length, Key missing,
                    StridedRows<Key> keys);
  /// Ranks the first key of each row.
  void (*rank)(const RankTable<Key>&, StridedRows<const Key> keys, std::int8_t* ranks);
};

/// For rows of float or double.
template <typename Real>
struct RealKernels {
  /// Sets the first element of each row of `sums` to the dot product of a row with `weights`.
  void (*dot)(StridedRows<const Real> rows, std::span<const double> weights,
              StridedRows<double> sums);
  /// Measures each row, of `rows.stride` elements, against each vector of a panel.
  void (*measure)(Measure, StridedRows<const Real> rows, const Real* panel, StridedRows<Real> sums);
};

struct HostKernels : KeyKernels<std::int32_t>,
                     KeyKernels<int64_t>,
                     RealKernels<float>,
                     RealKernels<double> {
  /// How many rows one instruction of a sweep serves.
  int64_t sweep_lanes;
  /// Starts each of a tile's rows with the label 0, and takes the steps in order.
  void (*sweep)(std::span<const SweepStep> steps, const std::int8_t* ranks, int64_t rows,
                std::uint8_t* labels);
  /// In place, to about one unit in the last place.
  void (*exponentiate)(std::span<double> values);

  template <typename Key>
  const KeyKernels<Key>& for_keys() const {
    return *this;
  }
  template <typename Real>
  const RealKernels<Real>& for_reals() const {
    return *this;
  }
};

}  // namespace tenon
