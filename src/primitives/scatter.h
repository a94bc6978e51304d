#pragma once

#include <vector>

#include "base/shape.h"

namespace tenon {

/// Inputs: updates and indices (int32 or int64), of one shape and any strides. The output is flat,
/// and already holds the data. An update's place in it is the update's position under `strides`,
/// moved along axes[j] by its j-th index, which lies j * index_stride past its place in `indices`.
/// A negative index counts from the end. Updates that meet take effect in row-major order, but a
/// GPU may sum spans of a hundred or more among themselves first.
struct Scatter {
  /// All but `replace` count the data's element in. An integer mean rounds down.
  enum class Kind : std::uint8_t { replace, sum, mean, product, minimum, maximum };
  struct IndexedAxis {
    int64_t size;
    int64_t stride;
  };

  Kind kind = Kind::replace;
  /// These step along other axes of the data than the indices do.
  Shape strides{};
  std::vector<IndexedAxis> axes{};
  int64_t index_stride = 0;
};

}  // namespace tenon
