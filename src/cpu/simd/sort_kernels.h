#pragma once

// The loops of Sort. No operand need be aligned.

#include "base/os/processor.h"
#include "cpu/device/block.h"
#include "primitives/primitive.h"

namespace tenon::cpu {

/// For one element type. In the last two a NaN is the best, and equal to any other.
struct SortLoops {
  /// Ranks are lower for what comes earlier. A type of up to 32 bits has ranks of 32 bits.
  void (*find_ranks)(const Sort&, const void* values, int64_t count, std::uint64_t* ranks);
  /// For each of at most `picked_columns`, the row that comes first. There are fewer than 2^31.
  void (*pick_rows)(const Sort&, Block<const void> values, int64_t rows, int64_t columns,
                    int64_t* picked);
  /// The first or the last place of a value that is there.
  int64_t (*find_place)(const void* values, int64_t count, const void* wanted, bool is_last);
};

inline constexpr int64_t picked_columns = 512;
inline constexpr int64_t most_counted_ranks = 64;

struct SortKernels {
  /// All are null for a type that has none.
  SortLoops (*sort_loops_for)(ElementType);
  /// Where each element of some rows would stand if its row were sorted. It compares each with all
  /// the others, and so has no branch. Both arrays need 8 spare elements at their end.
  void (*count_places)(const std::uint64_t* ranks, int64_t rows, int64_t length, bool later_first,
                       int64_t* places);
};

SortKernels sort_kernels(Isa isa);

}  // namespace tenon::cpu
