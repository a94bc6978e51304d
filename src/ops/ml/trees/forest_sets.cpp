#include <algorithm>

#include "ops/ml/trees/forest.h"

namespace tenon {
namespace {

using Link = Forest::Link;

bool is_equality(const Forest::Split& split) {
  return !split.tests_membership && (split.passing & ~Forest::missing) == Forest::equal;
}

class ChainFinder {
 public:
  explicit ChainFinder(const Forest& forest)
      : forest_(forest), effort_left_(16 * std::ssize(forest.splits)) {}

  /// The split with all of its chain taken in. If that makes it a set, `members` gets the values.
  Forest::Split joined(Link link, std::vector<double>& members) {
    Forest::Split split = forest_.splits[link];
    if (split.tests_membership) {
      const std::span<const double> given = forest_.members_of(link);
      members.assign(given.begin(), given.end());
    } else if (is_equality(split)) {
      members = {split.threshold};
      while (is_continued(split)) {
        const Forest::Split& following = forest_.splits[split.next[0]];
        members.push_back(following.threshold);
        split.passing |= following.passing;
        split.next[0] = following.next[0];
      }
      split.tests_membership = true;
    }
    return split;
  }

 private:
  bool is_continued(const Forest::Split& split) {
    if (split.next[0] < 0) {
      return false;
    }
    const Forest::Split& following = forest_.splits[split.next[0]];
    return is_equality(following) && following.feature == split.feature &&
           are_copies(split.next[1], following.next[1]);
  }

  bool are_copies(Link first, Link second) {
    std::vector<std::pair<Link, Link>> open = {{first, second}};
    while (!open.empty()) {
      const auto [left, right] = open.back();
      open.pop_back();
      if (--effort_left_ < 0 || !are_alike(left, right)) {
        return false;
      }
      for (size_t side = 0; left >= 0 && left != right && side < 2; ++side) {
        open.emplace_back(forest_.splits[left].next[side], forest_.splits[right].next[side]);
      }
    }
    return true;
  }

  /// Their children do not count.
  bool are_alike(Link left, Link right) const {
    if (left == right) {
      return true;
    }
    if (left < 0 || right < 0) {
      return left < 0 && right < 0 &&
             std::ranges::equal(forest_.votes_of(~left), forest_.votes_of(~right));
    }
    const Forest::Split& one = forest_.splits[left];
    const Forest::Split& other = forest_.splits[right];
    return !one.tests_membership && !other.tests_membership && one.feature == other.feature &&
           one.passing == other.passing && one.threshold == other.threshold;
  }

  const Forest& forest_;
  /// Where splits are shared, comparing subtrees could otherwise take exponential time.
  int64_t effort_left_;
};

}  // namespace

void join_equalities(Forest& forest) {
  if (std::ranges::none_of(forest.splits, is_equality)) {
    return;
  }
  // The old number of each split that is kept, and the new number of each old one.
  std::vector<Link> kept;
  std::vector<Link> numbers(forest.splits.size(), -1);
  const auto keep = [&](Link& link) {
    if (link >= 0 && numbers[link] < 0) {
      numbers[link] = static_cast<Link>(kept.size());
      kept.push_back(link);
    }
    link = link >= 0 ? numbers[link] : link;
  };
  std::ranges::for_each(forest.roots, keep);

  ChainFinder finder(forest);
  Forest joined;
  while (joined.splits.size() < kept.size()) {
    std::vector<double> members;
    joined.splits.push_back(finder.joined(kept[joined.splits.size()], members));
    std::ranges::for_each(joined.splits.back().next, keep);
    joined.add_set(std::move(members));
  }
  forest.splits = std::move(joined.splits);
  forest.members = std::move(joined.members);
  forest.first_member = std::move(joined.first_member);
}

}  // namespace tenon
