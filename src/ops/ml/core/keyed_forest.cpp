#include "ops/ml/core/keyed_forest.h"

#include <bit>
#include <unordered_map>

namespace tenon {
namespace {

template <typename Key>
using RealOf = std::conditional_t<sizeof(Key) == sizeof(float), float, double>;

template <typename Key>
constexpr Key lowest = std::numeric_limits<Key>::min();
template <typename Key>
constexpr Key highest = std::numeric_limits<Key>::max();

/// Negative numbers count down from -1, which is the key of -0.
template <typename Key>
Key key_of_bits(Key bits) {
  return bits ^ ((bits >> std::numeric_limits<Key>::digits) & highest<Key>);
}

/// The highest key of a number that is below `threshold`, or at most that if `is_inclusive`.
template <typename Key>
Key bound_of(double threshold, bool is_inclusive) {
  const auto nearest = static_cast<RealOf<Key>>(threshold);
  const bool is_within = is_inclusive ? nearest <= threshold : nearest < threshold;
  if (nearest == 0) {
    return is_within ? 0 : -2;
  }
  return key_of_bits(std::bit_cast<Key>(nearest)) - (is_within ? 0 : 1);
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

template <typename Key>
KeyedForest<Key>::KeyedForest(const Forest& forest) : first_bound_{0} {
  std::unordered_map<int64_t, std::int32_t> known_columns;
  std::vector<Key> changes;
  splits_.reserve(forest.splits.size());
  for (Link link = 0; link < std::ssize(forest.splits); ++link) {
    const Forest::Split& split = forest.splits[link];
    changes.clear();
    list_changes(forest, link, changes);
    const bool low_passes = split.passes(Forest::below);
    const bool missing_is_high = split.passes(Forest::missing) != low_passes;
    if (missing_is_high && changes.size() % 2 == 0) {
      changes.push_back(highest<Key> - 1);
    } else if (changes.empty()) {
      changes.push_back(highest<Key>);
    }
    const auto [entry, is_new] = known_columns.try_emplace(
        int64_t{split.feature} * 2 + (missing_is_high ? 1 : 0), columns_.count());
    if (is_new) {
      columns_.sources_.push_back({split.feature, missing_is_high ? highest<Key> : lowest<Key>});
    }
    splits_.push_back({entry->second, {split.next[low_passes], split.next[!low_passes]}});
    bounds_.insert(bounds_.end(), changes.begin(), changes.end());
    first_bound_.push_back(std::ssize(bounds_));
  }
}

template <typename Key>
void KeyedForest<Key>::Columns::make_keys(const RowBlock& block, Key* keys) const {
  constexpr Key infinity = std::bit_cast<Key>(std::numeric_limits<RealOf<Key>>::infinity());
  const StridedRows<const RealOf<Key>> features = block.features<RealOf<Key>>();
  for (int64_t row = 0; row < features.count; ++row) {
    *keys++ = lowest<Key>;
    for (const auto& [feature, missing] : sources_) {
      const auto bits = std::bit_cast<Key>(features[row][feature]);
      // A mask, since a branch on NaN would often be mispredicted.
      const Key is_missing = -static_cast<Key>((bits & highest<Key>) > infinity);
      *keys++ = (key_of_bits(bits) & ~is_missing) | (missing & is_missing);
    }
  }
}

template class KeyedForest<std::int32_t>;
template class KeyedForest<int64_t>;

}  // namespace tenon
