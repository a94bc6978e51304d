#include "ops/ml/trees/tree_sweep.h"

#include "base/shape.h"

namespace tenon {
namespace {

constexpr size_t max_labels = 256;
/// Sets take many steps, and beyond this a walk is surely faster.
constexpr size_t max_steps = 2048;

/// A step before the ranks are known.
template <typename Key>
struct Move {
  std::int32_t column;
  Key bound;
  std::array<size_t, 2> from_and_to;
};

template <typename Key>
struct Labelling {
  std::vector<Move<Key>> moves;
  /// For each label.
  std::vector<std::int32_t> leaves;
};

/// Nothing if the tree is too large.
template <typename Key>
std::optional<Labelling<Key>> label_tree(const KeyedForest<Key>& keyed, Forest::Link root) {
  Labelling<Key> tree;
  std::vector<Forest::Link> places = {root};
  for (size_t label = 0; label < places.size(); ++label) {
    while (places[label] >= 0) {
      const auto& [column, next] = keyed.split(places[label]);
      const std::span<const Key> bounds = keyed.bounds(places[label]);
      if (places.size() == max_labels || tree.moves.size() + bounds.size() > max_steps) {
        return std::nullopt;
      }
      // Each further bound that a row is above sends it back again.
      std::array labels = {label, places.size()};
      for (const Key bound : bounds) {
        tree.moves.push_back({column, bound, labels});
        std::swap(labels[0], labels[1]);
      }
      places[label] = next[0];
      places.push_back(next[1]);
    }
    tree.leaves.push_back(~places[label]);
  }
  return tree;
}

std::uint32_t repeated(size_t byte) {
  return static_cast<std::uint8_t>(byte) * 0x01010101U;
}

}  // namespace

template <typename Key>
std::optional<TreeSweep<Key>> TreeSweep<Key>::of(const Forest& forest,
                                                 const KeyedForest<Key>& keyed) {
  std::vector<Labelling<Key>> labellings;
  std::vector<std::vector<Key>> bounds(keyed.columns().count());
  for (const Forest::Link root : forest.roots) {
    std::optional<Labelling<Key>> labelling = label_tree(keyed, root);
    if (!labelling) {
      return std::nullopt;
    }
    for (const Move<Key>& move : labelling->moves) {
      bounds[move.column].push_back(move.bound);
    }
    labellings.push_back(std::move(*labelling));
  }

  TreeSweep sweep;
  Integers first_ranking;
  for (std::vector<Key>& own : bounds) {
    std::ranges::sort(own);
    own.erase(std::unique(own.begin(), own.end()), own.end());
    first_ranking.push_back(std::ssize(sweep.rankings_));
    sweep.add_rankings(std::ssize(first_ranking) - 1, own);
  }
  if (sweep.rankings_.size() > std::numeric_limits<std::uint32_t>::max() / sweep_rows) {
    return std::nullopt;
  }

  constexpr int64_t capacity = RankTable<Key>::capacity;
  for (const auto& [moves, leaves] : labellings) {
    std::vector<SweepStep> steps;
    steps.reserve(moves.size());
    for (const auto& [column, bound, labels] : moves) {
      const int64_t place =
          std::ranges::lower_bound(bounds[column], bound) - bounds[column].begin();
      const int64_t ranking = first_ranking[column] + place / capacity;
      steps.push_back({static_cast<std::uint32_t>(ranking * sweep_rows),
                       repeated(place % capacity - 128), repeated(labels[0]), repeated(labels[1])});
    }
    sweep.step_count_ += std::ssize(steps);
    sweep.trees_.push_back({std::move(steps), LeafVotes(forest, leaves)});
  }
  return sweep;
}

template <typename Key>
void TreeSweep<Key>::add_rankings(int64_t column, std::span<const Key> bounds) {
  constexpr size_t fan_out = RankTable<Key>::fan_out;
  while (!bounds.empty()) {
    const size_t count = std::min<size_t>(bounds.size(), RankTable<Key>::capacity);
    Ranking& ranking = rankings_.emplace_back();
    ranking.column = column;
    for (size_t place = 0; place < fan_out * fan_out; ++place) {
      const Key bound = place < count ? bounds[place] : std::numeric_limits<Key>::max();
      ranking.table.bounds[place / fan_out][place % fan_out] = bound;
      ranking.table.summary[place / fan_out] = bound;
    }
    bounds = bounds.subspan(count);
  }
}

template <typename Key>
double TreeSweep<Key>::cycles(const HostKernels& kernels, int64_t rows) const {
  // Measured on Zen 2. A step costs a cycle for each vector of rows, and two to set up.
  const int64_t vectors = round_up(rows, sweep_group) / kernels.sweep_lanes;
  const int64_t for_steps = step_count_ * (vectors + 2 * ceil_div(rows, sweep_rows));
  const int64_t per_row = 8 * std::ssize(rankings_) + 2 * std::ssize(trees_);
  return static_cast<double>(for_steps + rows * per_row);
}

template <typename Key>
void TreeSweep<Key>::vote(const HostKernels& kernels, StridedRows<const Key> keys,
                          StridedRows<double> scores) const {
  struct alignas(64) Column {
    std::int8_t ranks[sweep_rows];
  };
  std::vector<Column> tile(std::max<size_t>(rankings_.size(), 1));
  alignas(64) std::array<std::uint8_t, sweep_rows> labels;
  for (int64_t first = 0; first < keys.count; first += sweep_rows) {
    const int64_t count = std::min(sweep_rows, keys.count - first);
    for (size_t index = 0; index < rankings_.size(); ++index) {
      const auto& [table, column] = rankings_[index];
      kernels.for_keys<Key>().rank(table, {keys[first] + column, count, keys.stride},
                                   tile[index].ranks);
    }
    for (const auto& [steps, votes] : trees_) {
      kernels.sweep(steps, reinterpret_cast<const std::int8_t*>(tile.data()), count, labels.data());
      votes.cast_for_rows(labels.data(), {scores[first], count, scores.stride});
    }
  }
}

template class TreeSweep<std::int32_t>;
template class TreeSweep<int64_t>;

}  // namespace tenon
