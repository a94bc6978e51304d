#include "ops/ml/trees/keyed_forest.h"

#include <set>

namespace tenon {
namespace {

template <typename Key>
using RealOf = typename KeyKernels<Key>::Real;

template <typename Key>
constexpr Key lowest = std::numeric_limits<Key>::min();
template <typename Key>
constexpr Key highest = std::numeric_limits<Key>::max();

/// A feature that no split reads gets a column too, if that keeps a stretch going.
constexpr int64_t widest_gap = 3;

/// NaN gets the highest key unless it goes the way of the lowest numbers.
bool missing_is_high(const Forest::Split& split) {
  return split.passes(Forest::missing) != split.passes(Forest::below);
}

std::pair<bool, int64_t> source_of(const Forest::Split& split) {
  return {missing_is_high(split), split.feature};
}

/// The highest key of a number that is below `threshold`, or at most that if `is_inclusive`.
template <typename Key>
Key bound_of(double threshold, bool is_inclusive) {
  const auto nearest = static_cast<RealOf<Key>>(threshold);
  const bool is_within = is_inclusive ? nearest <= threshold : nearest < threshold;
  if (nearest == 0) {
    return is_within ? 0 : -2;
  }
  return key_of<Key>(nearest) - (is_within ? 0 : 1);
}

/// The keys after which the result of a split's test changes, leaving NaN aside.
template <typename Key>
void list_changes(const Forest& forest, Forest::Link link, std::vector<Key>& changes) {
  const Forest::Split& split = forest.splits[link];
  const auto change_at = [&](double value, bool is_inclusive) {
    // Two changes cancel where no key lies between them.
    const Key bound = bound_of<Key>(value, is_inclusive);
    if (!changes.empty() && changes.back() == bound) {
      changes.pop_back();
    } else {
      changes.push_back(bound);
    }
  };
  if (split.tests_membership) {
    for (const double member : forest.members_of(link)) {
      change_at(member, false);
      change_at(member, true);
    }
    return;
  }
  if (split.passes(Forest::below) != split.passes(Forest::equal)) {
    change_at(split.threshold, false);
  }
  if (split.passes(Forest::equal) != split.passes(Forest::above)) {
    change_at(split.threshold, true);
  }
}

}  // namespace

KeyColumns::KeyColumns(const Forest& forest) {
  std::set<std::pair<bool, int64_t>> sources;
  for (const Forest::Split& split : forest.splits) {
    sources.insert(source_of(split));
  }
  for (const auto& [is_high, feature] : sources) {
    const Stretch* last = stretches_.empty() ? nullptr : &stretches_.back();
    if (last == nullptr || last->source.first != is_high ||
        feature > last->source.second + last->length + widest_gap) {
      stretches_.push_back({{is_high, feature}, count_, 0});
    }
    Stretch& stretch = stretches_.back();
    stretch.length = feature + 1 - stretch.source.second;
    count_ = stretch.first_column + stretch.length;
  }
}

std::int32_t KeyColumns::column_of(const Forest::Split& split) const {
  const Stretch& stretch =
      std::ranges::upper_bound(stretches_, source_of(split), {}, &Stretch::source)[-1];
  return static_cast<std::int32_t>(stretch.first_column + split.feature - stretch.source.second);
}

template <typename Key>
void KeyColumns::make_keys(const RowBlock& block, Key* keys) const {
  // A few rows at a time stay in the cache from one stretch to the next.
  constexpr int64_t together = 16;
  const StridedRows<const RealOf<Key>> features = block.features<RealOf<Key>>();
  for (int64_t first = 0; first < block.rows; first += together) {
    const int64_t rows = std::min(together, block.rows - first);
    for (int64_t row = first; row < first + rows; ++row) {
      keys[row * count_ + idle] = lowest<Key>;
    }
    for (const auto& [source, first_column, length] : stretches_) {
      const auto [is_high, feature] = source;
      block.kernels.for_keys<Key>().make_keys({features[first] + feature, rows, features.stride},
                                              length, is_high ? highest<Key> : lowest<Key>,
                                              {keys + first * count_ + first_column, rows, count_});
    }
  }
}

template void KeyColumns::make_keys(const RowBlock&, std::int32_t*) const;
template void KeyColumns::make_keys(const RowBlock&, int64_t*) const;

template <typename Key>
KeyedForest<Key>::KeyedForest(const Forest& forest) : first_bound_{0}, columns_(forest) {
  std::vector<Key> changes;
  splits_.reserve(forest.splits.size());
  for (Link link = 0; link < std::ssize(forest.splits); ++link) {
    const Forest::Split& split = forest.splits[link];
    changes.clear();
    list_changes(forest, link, changes);
    if (missing_is_high(split) && changes.size() % 2 == 0) {
      // This one parts NaN from the highest numbers.
      changes.push_back(highest<Key> - 1);
    } else if (changes.empty()) {
      changes.push_back(highest<Key>);
    }
    const bool low_passes = split.passes(Forest::below);
    splits_.push_back(
        {columns_.column_of(split), {split.next[low_passes], split.next[!low_passes]}});
    bounds_.insert(bounds_.end(), changes.begin(), changes.end());
    first_bound_.push_back(std::ssize(bounds_));
  }
}

template class KeyedForest<std::int32_t>;
template class KeyedForest<int64_t>;

}  // namespace tenon
