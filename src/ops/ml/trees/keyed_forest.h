#pragma once

// A forest in which every kind of test has become one: is an integer key above a bound?
//
// Keys rise with their features; see key_of(). NaN gets the lowest key or the highest, so a feature
// has two columns of keys if splits disagree on where it goes. Bounds are the exact images of the
// file's thresholds among the keys of the input's type.

#include "ops/ml/trees/forest.h"

namespace tenon {

/// The columns of keys that a forest reads.
class KeyColumns {
 public:
  /// Its key is always the lowest.
  static constexpr std::int32_t idle = 0;

  explicit KeyColumns(const Forest& forest);

  int64_t count() const { return count_; }
  std::int32_t column_of(const Forest::Split& split) const;

  /// Writes row-major [block.rows, count()].
  template <typename Key>
  void make_keys(const RowBlock& block, Key* keys) const;

 private:
  /// Neighbouring columns that come from neighbouring features.
  struct Stretch {
    /// Whether NaN gets the highest key, and the first feature.
    std::pair<bool, int64_t> source;
    int64_t first_column;
    int64_t length;
  };

  /// In the order of their sources.
  std::vector<Stretch> stretches_;
  int64_t count_ = 1;
};

/// `Key` is int32_t for float32 features, and int64_t for float64.
template <typename Key>
class KeyedForest {
 public:
  using Link = Forest::Link;

  /// A row takes next[1] if its key is above an odd number of the bounds, and else next[0].
  struct Split {
    std::int32_t column;
    std::array<Link, 2> next;
  };

  explicit KeyedForest(const Forest& forest);

  /// Splits are numbered as in the forest.
  const Split& split(Link link) const { return splits_[link]; }
  /// At least one, in rising order. As a rule a comparison has one, and a set two for each member.
  std::span<const Key> bounds(Link link) const {
    return {bounds_.data() + first_bound_[link], bounds_.data() + first_bound_[link + 1]};
  }
  int64_t bound_count() const { return std::ssize(bounds_); }

  const KeyColumns& columns() const { return columns_; }

 private:
  std::vector<Split> splits_;
  std::vector<Key> bounds_;
  Integers first_bound_;
  KeyColumns columns_;
};

}  // namespace tenon
