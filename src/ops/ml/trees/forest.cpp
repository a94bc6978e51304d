#include "ops/ml/trees/forest.h"

#include <algorithm>

namespace tenon {

int64_t Forest::feature_count() const {
  return splits.empty() ? 0 : int64_t{std::ranges::max(splits, {}, &Split::feature).feature} + 1;
}

int64_t Forest::target_count() const {
  return votes.empty() ? 0 : std::ranges::max(votes, {}, &Vote::target).target + 1;
}

void Forest::add_set(std::vector<double> values) {
  std::ranges::sort(values);
  std::ranges::unique_copy(values, std::back_inserter(members));
  first_member.push_back(std::ssize(members));
}

}  // namespace tenon
