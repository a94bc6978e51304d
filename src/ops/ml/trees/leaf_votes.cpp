#include "ops/ml/trees/leaf_votes.h"

#include <cmath>

namespace tenon {

LeafVotes::LeafVotes(const Forest& forest, std::span<const std::int32_t> leaves)
    : aggregate_(forest.aggregate), first_vote_{0} {
  for (const std::int32_t leaf : leaves) {
    for (const auto& [target, weight] : forest.votes_of(leaf)) {
      targets_.push_back(static_cast<std::int32_t>(target));
      weights_.push_back(weight);
    }
    first_vote_.push_back(std::ssize(weights_));
  }
  if (targets_.empty() || takes_extreme(aggregate_)) {
    return;
  }
  const int64_t width = first_vote_[1];
  for (int64_t leaf = 0; leaf < std::ssize(leaves); ++leaf) {
    bool is_regular = first_vote_[leaf + 1] == (leaf + 1) * width;
    for (int64_t vote = 0; is_regular && vote < width; ++vote) {
      is_regular = targets_[leaf * width + vote] == targets_[0] + vote;
    }
    if (!is_regular) {
      return;
    }
  }
  first_target_ = targets_[0];
  width_ = width;
  targets_ = std::vector<std::int32_t>();
  first_vote_ = Integers();
}

void LeafVotes::cast_listed(int64_t leaf, double* scores) const {
  for (int64_t vote = first_vote_[leaf]; vote < first_vote_[leaf + 1]; ++vote) {
    double& score = scores[targets_[vote]];
    if (aggregate_ == Forest::Aggregate::minimum) {
      score = std::fmin(score, weights_[vote]);
    } else if (aggregate_ == Forest::Aggregate::maximum) {
      score = std::fmax(score, weights_[vote]);
    } else {
      score += weights_[vote];
    }
  }
}

template <typename Leaf>
void LeafVotes::cast_for_rows(const Leaf* leaves, StridedRows<double> scores) const {
  scores.data += first_target_;
  if (width_ == 1) {
#pragma GCC unroll 4
    for (int64_t row = 0; row < scores.count; ++row) {
      *scores[row] += weights_[leaves[row]];
    }
    return;
  }
  for (int64_t row = 0; row < scores.count; ++row) {
    if (width_ == 0) {
      cast_listed(leaves[row], scores[row]);
    }
    for (int64_t vote = 0; vote < width_; ++vote) {
      scores[row][vote] += weights_[leaves[row] * width_ + vote];
    }
  }
}

template void LeafVotes::cast_for_rows(const std::uint8_t*, StridedRows<double>) const;
template void LeafVotes::cast_for_rows(const std::int32_t*, StridedRows<double>) const;

void LeafVotes::cast_all(std::span<const std::int32_t> leaves, double* scores) const {
  if (width_ != 1) {
    cast_for_rows(leaves.data(), {scores, std::ssize(leaves), 0});
    return;
  }
  // In a register, each sum waits less for the one before.
  double sum = scores[first_target_];
  for (const std::int32_t leaf : leaves) {
    sum += weights_[leaf];
  }
  scores[first_target_] = sum;
}

}  // namespace tenon
