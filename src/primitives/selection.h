#pragma once

// Primitives that pick elements by their values. A plan that counts them comes first, and the next
// one is made for that count.

#include <limits>
#include <optional>
#include <span>

#include "base/memory/memory_budget.h"
#include "base/shape.h"

namespace tenon {

/// Stream compaction: lists the coordinates of a mask's true elements, in row-major order.
///
/// The inputs are the mask, which is a bool tensor of `shape` as row-major [blocks, block_size]
/// with false past its end, and int64 [blocks]: how many are true up to the end of each block. The
/// output is row-major int64 [axes of the shape, count].
struct Compact {
  static constexpr int64_t block_size = 2048;

  Shape shape;
};

/// Greedy non-maximum suppression.
///
/// The inputs are float32 boxes, [batch, boxes, 4], their float32 scores, [batch, classes, boxes],
/// and each list's int64 order, best first and NaN last. The output has that shape, and is true at
/// each rank whose box is kept. All are row-major.
struct Suppress {
  /// A box is its centre and its sides, and not two corners.
  bool is_centered = false;
  /// For each list.
  int64_t most = 0;
  /// A box goes if its intersection over union with one that is kept is above this.
  float overlap = 0;
  /// Only boxes that score above it count.
  std::optional<float> least_score{};
};

/// The boxes that are kept of one list, best first. Among equals the first box wins.
CountedVector<int64_t> select_boxes(const Suppress& rules, const float* boxes,
                                    std::span<const float> scores);

}  // namespace tenon
