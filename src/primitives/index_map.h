#pragma once

// Index maps: how one view of a buffer walks through the axes of another. With one, an operand that
// reads a copy can read the copy's source instead.

#include <optional>

#include "primitives/layout.h"

namespace tenon {

/// A layout, and where its first element is in its buffer.
struct Placed {
  Layout layout;
  /// In elements.
  int64_t offset = 0;

  bool operator==(const Placed&) const = default;
};

/// An affine map from a walker's positions to those of a space. It splits the walker's axes until
/// each moves along one axis of the space.
class IndexMap {
 public:
  /// Both lie in one buffer. Nothing if the walker leaves the space, or no such split exists.
  static std::optional<IndexMap> find(const Placed& walker, const Placed& space);

  /// For an operand with the space's shape: the elements of it that the walker meets.
  Placed gather(const Placed& operand) const;
  /// The same in the walker's own shape; nothing if no strides can express that.
  std::optional<Placed> gather_whole(const Placed& operand) const;
  /// For an operand with the walker's shape: the same elements, over the split axes.
  Layout split(const Layout& operand) const;

 private:
  struct Axis {
    int64_t size;
    /// The walker's axis that it is a part of, and how far it steps along that.
    int64_t source;
    int64_t source_step;
    /// The same for the space. A step of 0 stays in place.
    int64_t target;
    int64_t target_step;
  };

  /// False if the walker's axis does not split to fit.
  bool add_axis(const Layout& walker, int64_t source, const Layout& space);

  Shape walker_shape_;
  /// From the slowest to the fastest.
  std::vector<Axis> axes_;
  /// Where the walker starts in the space.
  Shape origin_;
};

}  // namespace tenon
