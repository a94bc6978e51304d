#pragma once

// Finds leaves by trying every split of a tree on every row. That is many times the work of a walk,
// but it takes only a byte for each row and looks nothing up, so one SIMD step serves 32 rows on
// AVX2. It suits boosted trees, which are small.
//
// A key first becomes its rank among the bounds of its column. A row then carries a label through
// the tree. Each split, parents first, gives a new label to those of its rows that go to next[1].
// The label that is left names the leaf.

#include "ops/ml/trees/keyed_forest.h"
#include "ops/ml/trees/leaf_votes.h"

namespace tenon {

template <typename Key>
class TreeSweep {
 public:
  /// Nothing if a tree is too large.
  static std::optional<TreeSweep> of(const Forest& forest, const KeyedForest<Key>& keyed);

  /// An estimate, for all of these rows.
  double cycles(const HostKernels& kernels, int64_t rows) const;

  /// Casts each row's votes.
  void vote(const HostKernels& kernels, StridedRows<const Key> keys,
            StridedRows<double> scores) const;

 private:
  /// A column with more bounds than a table holds has several.
  struct Ranking {
    RankTable<Key> table;
    int64_t column;
  };
  struct Tree {
    std::vector<SweepStep> steps;
    LeafVotes votes;
  };

  void add_rankings(int64_t column, std::span<const Key> bounds);

  std::vector<Ranking> rankings_;
  std::vector<Tree> trees_;
  int64_t step_count_ = 0;
};

}  // namespace tenon
