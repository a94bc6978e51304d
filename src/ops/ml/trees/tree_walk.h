#pragma once

// Finds leaves by following paths, which suits trees of any size and any number of rows.
//
// Many paths go down a level at a time: those of many rows through one tree, or of one row through
// many trees. A step has no branch, and no step waits for its neighbours, so their loads overlap.
// Steps are scalar, since a SIMD gather is no faster than the loads that it stands for.

#include "ops/ml/trees/keyed_forest.h"
#include "ops/ml/trees/leaf_votes.h"

namespace tenon {

template <typename Key>
class TreeWalk {
 public:
  /// Whether a column and a node's position fit into one key's width.
  static bool can_hold(const Forest& forest, const KeyedForest<Key>& keyed);

  TreeWalk(const Forest& forest, const KeyedForest<Key>& keyed);

  /// An estimate, for one row through all the trees.
  double cycles_per_row() const { return cycles_per_row_; }

  /// Casts each row's votes. `threads` may share out the trees among themselves.
  void vote(StridedRows<const Key> keys, StridedRows<double> scores, int threads) const;

 private:
  using Route = std::make_unsigned_t<Key>;

  /// The route has a column in its low bits, and above them the position of the first child. A key
  /// above the bound leads to the node after that. A leaf leads to itself, since it reads the idle
  /// column, and its bound is its number.
  struct Node {
    Key bound;
    Route route;
  };

  void add_tree(const KeyedForest<Key>& keyed, Forest::Link root,
                std::vector<std::uint32_t>& pairs);
  /// Replaces the node at which each path starts with its leaf. Path i reads row i of `keys`.
  /// Paths through different trees share no nodes, so it pays to ask for theirs early.
  template <bool prefetches>
  void descend(std::int32_t* paths, StridedRows<const Key> keys) const;
  void vote_for_row(const Key* keys, double* scores, int threads) const;

  /// Each tree's lie together, level by level.
  std::vector<Node> nodes_;
  std::vector<std::int32_t> roots_;
  int column_bits_;
  LeafVotes votes_;
  double cycles_per_row_ = 0;
};

}  // namespace tenon
