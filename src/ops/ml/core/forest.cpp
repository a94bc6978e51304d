// A block of rows goes through one tree after another, so that a tree is fetched once for all of
// them. Each row's votes are thus summed in the trees' order, however the rows are divided.

#include "ops/ml/core/forest.h"

#include <algorithm>
#include <cmath>

namespace tenon {
namespace {

using Aggregate = Forest::Aggregate;
using Link = Forest::Link;

/// How many rows walk a tree side by side, so that one's loads overlap another's.
constexpr int64_t lanes = 8;

bool is_member(const Forest& forest, Link split, double value) {
  const auto members = forest.members.begin();
  return std::binary_search(members + forest.first_member[split],
                            members + forest.first_member[split + 1], value);
}

Link descend(const Forest& forest, Link link, const double* features) {
  const Forest::Split& split = forest.splits[link];
  const double value = features[split.feature];
  int relation = Forest::missing;
  if (!std::isnan(value)) [[likely]] {
    const int rank = split.tests_membership ? static_cast<int>(is_member(forest, link, value))
                                            : static_cast<int>(value >= split.threshold) +
                                                  static_cast<int>(value > split.threshold);
    relation = Forest::below << rank;
  }
  return split.next[(split.passing & relation) != 0 ? 1 : 0];
}

/// For a minimum or a maximum, NaN stands for a score that has had no vote.
void cast_votes(const Forest& forest, Link leaf, double* scores) {
  for (int64_t index = forest.first_vote[leaf]; index < forest.first_vote[leaf + 1]; ++index) {
    const auto& [target, weight] = forest.votes[index];
    if (forest.aggregate == Aggregate::minimum) {
      scores[target] = std::fmin(scores[target], weight);
    } else if (forest.aggregate == Aggregate::maximum) {
      scores[target] = std::fmax(scores[target], weight);
    } else {
      scores[target] += weight;
    }
  }
}

void walk_tree(const Forest& forest, Link root, const RowBlock& block, int64_t first_row) {
  const int64_t count = std::min(lanes, block.rows - first_row);
  std::array<Link, lanes> links;
  links.fill(root);
  for (bool is_walking = root >= 0; is_walking;) {
    is_walking = false;
    for (int64_t lane = 0; lane < count; ++lane) {
      if (links[lane] >= 0) {
        links[lane] = descend(forest, links[lane], block.features(first_row + lane).data());
        is_walking |= links[lane] >= 0;
      }
    }
  }
  for (int64_t lane = 0; lane < count; ++lane) {
    cast_votes(forest, ~links[lane], block.scores(first_row + lane).data());
  }
}

}  // namespace

int64_t Forest::feature_count() const {
  return splits.empty() ? 0 : int64_t{std::ranges::max(splits, {}, &Split::feature).feature} + 1;
}

int64_t Forest::target_count() const {
  return votes.empty() ? 0 : std::ranges::max(votes, {}, &Vote::target).target + 1;
}

void score_rows(const Forest& forest, const RowBlock& block) {
  const std::span scores(block.all_scores, block.rows * block.score_count);
  const bool takes_extreme =
      forest.aggregate == Aggregate::minimum || forest.aggregate == Aggregate::maximum;
  if (takes_extreme) {
    std::ranges::fill(scores, std::nan(""));
  }
  for (const Link root : forest.roots) {
    for (int64_t row = 0; row < block.rows; row += lanes) {
      walk_tree(forest, root, block, row);
    }
  }
  for (size_t index = 0; index < scores.size(); ++index) {
    double& score = scores[index];
    if (takes_extreme && std::isnan(score)) {
      score = 0;
    }
    if (forest.aggregate == Aggregate::average && !forest.roots.empty()) {
      score /= static_cast<double>(forest.roots.size());
    }
    if (!forest.base_values.empty()) {
      score += forest.base_values[index % forest.base_values.size()];
    }
  }
}

}  // namespace tenon
