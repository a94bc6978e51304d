#pragma once

#include "ops/ml/trees/forest.h"

namespace tenon {

/// The votes of some of a forest's leaves. For a minimum or a maximum, a score of NaN stands for
/// one that has had no vote.
class LeafVotes {
 public:
  /// From here on, a leaf goes by its position in `leaves`.
  LeafVotes(const Forest& forest, std::span<const std::int32_t> leaves);

  /// Casts the votes of leaves[row] for each row of `scores`.
  template <typename Leaf>
  void cast_for_rows(const Leaf* leaves, StridedRows<double> scores) const;

  /// Casts the votes of all these leaves, in their order, for one row.
  void cast_all(std::span<const std::int32_t> leaves, double* scores) const;

 private:
  void cast_listed(int64_t leaf, double* scores) const;

  Forest::Aggregate aggregate_;
  /// As a rule, each leaf adds to the same `width_` targets, from `first_target_` on.
  int64_t first_target_ = 0;
  int64_t width_ = 0;
  std::vector<double> weights_;
  /// Otherwise the width is 0, and leaf i has the votes from first_vote_[i] up to the next leaf's.
  std::vector<std::int32_t> targets_;
  Integers first_vote_;
};

}  // namespace tenon
