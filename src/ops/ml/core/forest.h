#pragma once

// The one form of all three tree operators.

#include <array>

#include "ops/ml/core/predictor.h"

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
  };

  struct Vote {
    int64_t target = 0;
    double weight = 0;
  };

  /// The numbers are those of TreeEnsemble's attribute.
  enum class Aggregate : std::uint8_t { average, sum, minimum, maximum };

  std::vector<Link> roots;
  /// Trees may share splits and leaves. No path has a cycle.
  std::vector<Split> splits;
  /// Leaf i has the votes from first_vote[i] up to first_vote[i + 1].
  std::vector<Vote> votes;
  std::vector<std::int32_t> first_vote;
  /// Likewise for the sorted set of split i. Both are empty if the file's form has no sets.
  std::vector<double> members;
  std::vector<std::int32_t> first_member;
  Aggregate aggregate = Aggregate::sum;
  /// Added after aggregating: none, one for all targets, or one for each.
  std::vector<double> base_values;

  /// One more than the highest that is used.
  int64_t feature_count() const;
  int64_t target_count() const;
};

/// Sets the scores of the block, which must have room for the forest's features and targets. A
/// target with no vote gets just its base value.
void score_rows(const Forest& forest, const RowBlock& block);

}  // namespace tenon
