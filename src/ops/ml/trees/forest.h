#pragma once

// The one form of all three tree operators.

#include <array>

#include "ops/ml/predictor.h"

namespace tenon {

struct Forest {
  /// A position in `splits` if it is not negative, and else the complement of a leaf's number.
  using Link = std::int32_t;

  /// How a feature can relate to a split's threshold. A member of a split's set counts as equal,
  /// and any other number as below.
  static constexpr std::uint8_t below = 1;
  static constexpr std::uint8_t equal = 2;
  static constexpr std::uint8_t above = 4;
  static constexpr std::uint8_t missing = 8;

  struct Split {
    double threshold = 0;
    std::int32_t feature = 0;
    /// Where to go if the test fails, and if it passes.
    std::array<Link, 2> next{};
    /// The relations that pass the test.
    std::uint8_t passing = 0;
    bool tests_membership = false;

    bool passes(std::uint8_t relation) const { return (passing & relation) != 0; }
  };

  struct Vote {
    int64_t target = 0;
    double weight = 0;

    bool operator==(const Vote&) const = default;
  };

  /// The numbers are those of TreeEnsemble's attribute.
  enum class Aggregate : std::uint8_t { average, sum, minimum, maximum };

  std::vector<Link> roots;
  /// Trees may share splits and leaves. No path has a cycle.
  std::vector<Split> splits;
  /// Leaf i has the votes from first_vote[i] up to first_vote[i + 1].
  std::vector<Vote> votes;
  std::vector<std::int32_t> first_vote;
  /// Likewise for the sorted set of split i. Sets are added for all the splits, or for none.
  std::vector<double> members;
  Integers first_member = {0};
  Aggregate aggregate = Aggregate::sum;
  /// Added after aggregating: none, one for all targets, or one for each.
  std::vector<double> base_values;

  /// One more than the highest that is used.
  int64_t feature_count() const;
  int64_t target_count() const;

  std::span<const Vote> votes_of(Link leaf) const {
    return {votes.data() + first_vote[leaf], votes.data() + first_vote[leaf + 1]};
  }
  std::span<const double> members_of(Link split) const {
    return {members.data() + first_member[split], members.data() + first_member[split + 1]};
  }
  /// Gives the next split its set. The values may be in any order, and may repeat.
  void add_set(std::vector<double> values);
};

inline bool takes_extreme(Forest::Aggregate aggregate) {
  return aggregate == Forest::Aggregate::minimum || aggregate == Forest::Aggregate::maximum;
}

/// Gives `predictor` a function that sets a block's scores, with its cost and the blocks that suit
/// it. A target with no vote gets just its base value. Each row's votes are cast in the trees'
/// order, whichever way their leaves are found, so its scores do not depend on the other rows.
void predict_with_forest(Predictor& predictor, Forest forest, ElementType input_type);

/// The older operators have no sets, so converters spell a test for a set of categories as a chain
/// of equalities, each with its own copy of the subtree that follows a match. This turns each such
/// chain back into one split, and drops the splits that no root then leads to.
void join_equalities(Forest& forest);

}  // namespace tenon
