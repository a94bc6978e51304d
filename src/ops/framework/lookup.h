#pragma once

// Tables on the host, whose keys and values are numbers or strings.

#include "base/memory/memory_budget.h"
#include "graph/attributes.h"
#include "ops/framework/hash_table.h"

namespace tenon {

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
  CountedVector<int64_t> find(const Tensor& elements) const;
  /// The same for `count` of them, from `first` on. They must be comparable.
  CountedVector<int64_t> find(const Tensor& elements, int64_t first, int64_t count) const;

 private:
  Tensor keys_;
  HashTable table_;
};

/// A tensor of `shape` with the elements of `table` at `positions`. Where a position is `absent` it
/// has the one element of `fallback`, or by default zero or the empty string.
Tensor pick(const Tensor& table, std::span<const int64_t> positions, Shape shape,
            const Tensor* fallback = nullptr);

/// The same elements under a shape of the same size.
Tensor reshaped(Tensor tensor, Shape shape);

}  // namespace tenon
