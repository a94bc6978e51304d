#include "ops/ml/trees/tree_walk.h"

#include <bit>
#include <cmath>
#include <numeric>

#include "base/shape.h"
#include "base/threads/thread_pool.h"

namespace tenon {
namespace {

/// Enough to hide a miss of the cache, and few enough that one long path holds up little.
constexpr int64_t paths_together = 64;
/// With fewer rows than this, a row's trees go together instead.
constexpr int64_t many_rows = 16;
constexpr double cycles_per_step = 4;

std::vector<std::int32_t> all_leaves(const Forest& forest) {
  std::vector<std::int32_t> leaves(forest.first_vote.size() - 1);
  std::iota(leaves.begin(), leaves.end(), 0);
  return leaves;
}

template <typename Key>
int column_bits(const KeyedForest<Key>& keyed) {
  return std::bit_width(static_cast<std::uint64_t>(keyed.columns().count() - 1));
}

template <typename Key>
int64_t most_nodes(const Forest& forest, const KeyedForest<Key>& keyed) {
  return 2 * keyed.bound_count() + std::ssize(forest.roots);
}

}  // namespace

template <typename Key>
bool TreeWalk<Key>::can_hold(const Forest& forest, const KeyedForest<Key>& keyed) {
  const int node_bits = std::bit_width(static_cast<std::uint64_t>(most_nodes(forest, keyed)));
  return node_bits < 32 && node_bits + column_bits(keyed) <= std::numeric_limits<Route>::digits;
}

template <typename Key>
TreeWalk<Key>::TreeWalk(const Forest& forest, const KeyedForest<Key>& keyed)
    : column_bits_(column_bits(keyed)), votes_(forest, all_leaves(forest)) {
  nodes_.reserve(most_nodes(forest, keyed));
  std::vector<std::uint32_t> pairs(forest.splits.size());
  for (const Forest::Link root : forest.roots) {
    roots_.push_back(static_cast<std::int32_t>(nodes_.size()));
    add_tree(keyed, root, pairs);
    cycles_per_row_ += cycles_per_step * (1 + std::log2(nodes_.size() - roots_.back()));
  }
}

/// A split with several bounds becomes a binary search among them. `pairs` has the children of the
/// splits that are laid out already, so that one with several parents is not laid out again.
template <typename Key>
void TreeWalk<Key>::add_tree(const KeyedForest<Key>& keyed, Forest::Link root,
                             std::vector<std::uint32_t>& pairs) {
  /// The part of a split that is left once the key is known to be above `passed` of its bounds,
  /// and not above the last `spared`.
  struct Part {
    Forest::Link link;
    size_t passed = 0;
    size_t spared = 0;
  };
  std::vector<Part> parts = {{root}};
  const size_t start = nodes_.size();
  const auto add_node = [&](Key bound, Route column, Route children) {
    nodes_.push_back({bound, children << column_bits_ | column});
  };
  for (size_t index = 0; index < parts.size(); ++index) {
    Part part = parts[index];
    if (part.link >= 0 && part.passed + part.spared == keyed.bounds(part.link).size()) {
      part = {keyed.split(part.link).next[part.passed % 2]};
    }
    if (part.link < 0) {
      add_node(~part.link, KeyColumns::idle, start + index);
      continue;
    }
    const std::span<const Key> bounds = keyed.bounds(part.link);
    const size_t middle = (part.passed + bounds.size() - part.spared) / 2;
    std::uint32_t own_pair = 0;
    std::uint32_t& pair = part.passed + part.spared == 0 ? pairs[part.link] : own_pair;
    if (pair == 0) {
      pair = static_cast<std::uint32_t>(start + parts.size());
      parts.push_back({part.link, part.passed, bounds.size() - middle});
      parts.push_back({part.link, middle + 1, part.spared});
    }
    add_node(bounds[middle], keyed.split(part.link).column, pair);
  }
}

template <typename Key>
template <bool prefetches>
void TreeWalk<Key>::descend(std::int32_t* paths, StridedRows<const Key> keys) const {
  const Node* nodes = nodes_.data();
  const int shift = column_bits_;
  const Route column_mask = (Route{1} << shift) - 1;
  for (int64_t first = 0; first < keys.count;) {
    if (const Node node = nodes[paths[first]]; (node.route & column_mask) == KeyColumns::idle) {
      paths[first++] = static_cast<std::int32_t>(node.bound);
      continue;
    }
#pragma GCC unroll 4
    for (int64_t path = first; path < keys.count; ++path) {
      const auto& [bound, route] = nodes[paths[path]];
      paths[path] = (route >> shift) + (keys[path][route & column_mask] > bound ? 1 : 0);
      if constexpr (prefetches) {
        __builtin_prefetch(nodes + paths[path]);
      }
    }
  }
}

template <typename Key>
void TreeWalk<Key>::vote_for_row(const Key* keys, double* scores, int threads) const {
  const int64_t trees = std::ssize(roots_);
  std::vector<std::int32_t> leaves(trees);
  parallel_for(threads, ceil_div(trees, paths_together), [&](int64_t task, int /*slot*/) {
    const int64_t first = task * paths_together;
    const int64_t count = std::min(paths_together, trees - first);
    // On the stack, where no other thread writes beside them.
    std::array<std::int32_t, paths_together> paths;
    std::copy_n(&roots_[first], count, paths.begin());
    descend<true>(paths.data(), {keys, count, 0});
    std::copy_n(paths.begin(), count, &leaves[first]);
  });
  votes_.cast_all(leaves, scores);
}

template <typename Key>
void TreeWalk<Key>::vote(StridedRows<const Key> keys, StridedRows<double> scores,
                         int threads) const {
  if (keys.count < many_rows) {
    for (int64_t row = 0; row < keys.count; ++row) {
      vote_for_row(keys[row], scores[row], threads);
    }
    return;
  }
  std::array<std::int32_t, paths_together> paths;
  for (const std::int32_t root : roots_) {
    for (int64_t first = 0; first < keys.count; first += paths_together) {
      const int64_t count = std::min(paths_together, keys.count - first);
      paths.fill(root);
      descend<false>(paths.data(), {keys[first], count, keys.stride});
      votes_.cast_for_rows(paths.data(), {scores[first], count, scores.stride});
    }
  }
}

template class TreeWalk<std::int32_t>;
template class TreeWalk<int64_t>;

}  // namespace tenon
