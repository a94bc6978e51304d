#pragma once

// The SIMD loops that the CPU's back end lends to operators that run on the host. Each gives the
// same bits on every instruction set: none fuses a product with a sum, and the order of a sum
// depends only on its length.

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

struct HostKernels {
  /// How many rows one instruction of a sweep serves.
  int64_t sweep_lanes;

  /// Ranks the first key of each row.
  void (*rank_narrow)(const RankTable<std::int32_t>&, StridedRows<const std::int32_t> keys,
                      std::int8_t* ranks);
  void (*rank_wide)(const RankTable<int64_t>&, StridedRows<const int64_t> keys, std::int8_t* ranks);
  /// Starts each of a tile's rows with the label 0, and takes the steps in order.
  void (*sweep)(std::span<const SweepStep> steps, const std::int8_t* ranks, int64_t rows,
                std::uint8_t* labels);

  /// Sets the first element of each row of `sums` to the dot product of a row with `weights`.
  void (*dot_floats)(StridedRows<const float> rows, std::span<const double> weights,
                     StridedRows<double> sums);
  void (*dot_doubles)(StridedRows<const double> rows, std::span<const double> weights,
                      StridedRows<double> sums);
  /// Measures each row, of `rows.stride` elements, against each vector of a panel.
  void (*measure_panel)(Measure, StridedRows<const double> rows, const double* panel,
                        StridedRows<double> sums);
  /// In place, to about one unit in the last place.
  void (*exponentiate)(std::span<double> values);
};

}  // namespace tenon
