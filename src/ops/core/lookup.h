#pragma once

// Tables on the host, whose keys and values are numbers or strings.

#include <unordered_map>

#include "graph/attributes.h"

namespace tenon {

/// The position of what is not in a table.
inline constexpr int64_t absent = -1;

/// Finds elements in a list of keys. Any NaN matches any other, and a repeated key is found at its
/// last position.
class KeyIndex {
 public:
  explicit KeyIndex(Tensor keys);

  int64_t size() const { return keys_.size(); }
  ElementType type() const { return keys_.type(); }

  /// Throws unless `other` and the keys' type are both strings, both floats or both integers.
  void require_comparable(ElementType other) const;

  /// For each element, its position among the keys, or `absent`.
  Integers find(const Tensor& elements) const;

 private:
  Tensor keys_;
  /// Views of the strings in `keys_`.
  std::unordered_map<std::string_view, int64_t> strings_;
  std::unordered_map<int64_t, int64_t> numbers_;
};

/// A tensor of `shape` with the elements of `table` at `positions`. Where a position is `absent` it
/// has the one element of `fallback`, or by default zero or the empty string.
Tensor pick(const Tensor& table, const Integers& positions, Shape shape,
            const Tensor* fallback = nullptr);

/// The same elements under a shape of the same size.
Tensor reshaped(Tensor tensor, Shape shape);

}  // namespace tenon
