#include "ops/ml/trees/forest_reader.h"

#include <cmath>
#include <numeric>

#include "ops/framework/attribute_lists.h"

namespace tenon {
namespace {

using Link = Forest::Link;

constexpr int64_t max_index = std::numeric_limits<Link>::max();

/// The numbers up to `member` are those of TreeEnsemble's attribute.
enum class Mode : std::uint8_t {
  less_equal,
  less,
  greater_equal,
  greater,
  equal,
  not_equal,
  member,
  leaf
};

/// `value`, which the attribute `name` holds and which must be below `limit`.
Link checked_index(std::string_view name, int64_t value, int64_t limit = max_index) {
  if (value < 0 || value >= std::min(limit, max_index)) {
    reject("attribute \"{}\" holds {}, which is out of range", name, value);
  }
  return static_cast<Link>(value);
}

Integers integer_column(const Attributes& attributes, std::string_view name, int64_t length) {
  Integers column = attributes.integers(name);
  require_length(name, std::ssize(column), length);
  return column;
}

std::vector<double> real_column(const Attributes& attributes, std::string_view name,
                                int64_t length) {
  std::vector<double> column = reals_attribute(attributes, name);
  require_length(name, std::ssize(column), length);
  return column;
}

/// The columns about tests, which both forms have.
class Tests {
 public:
  Tests(const Attributes& attributes, std::string_view thresholds_name, int64_t count)
      : features_(integer_column(attributes, "nodes_featureids", count)),
        thresholds_(real_column(attributes, thresholds_name, count)),
        missing_passes_(attributes.integers("nodes_missing_value_tracks_true")) {
    checked_index("nodes_featureids", count);
    if (missing_passes_.empty()) {
      missing_passes_.resize(count);
    }
    require_length("nodes_missing_value_tracks_true", std::ssize(missing_passes_), count);
  }

  /// The split of a node, without its links.
  Forest::Split split(int64_t node, Mode mode) const {
    constexpr std::uint8_t below = Forest::below;
    constexpr std::uint8_t equal = Forest::equal;
    constexpr std::uint8_t above = Forest::above;
    constexpr std::array<std::uint8_t, 7> passing = {
        below | equal, below, above | equal, above, equal, below | above, equal};
    Forest::Split split{.threshold = thresholds_[node],
                        .feature = checked_index("nodes_featureids", features_[node]),
                        .passing = passing[static_cast<size_t>(mode)],
                        .tests_membership = mode == Mode::member};
    if (std::isnan(split.threshold) && mode != Mode::member) {
      split.passing = mode == Mode::not_equal ? below | equal | above : 0;
    }
    split.passing |= missing_passes_[node] != 0 ? Forest::missing : 0;
    return split;
  }

 private:
  Integers features_;
  std::vector<double> thresholds_;
  Integers missing_passes_;
};

/// Takes away splits that nothing leads to, until only those on or behind a cycle are left.
void require_no_cycle(const std::vector<Forest::Split>& splits) {
  Integers parents(splits.size());
  for (const Forest::Split& split : splits) {
    for (const Link link : split.next) {
      if (link >= 0) {
        ++parents[link];
      }
    }
  }
  std::vector<Link> freed;
  for (Link split = 0; split < std::ssize(splits); ++split) {
    if (parents[split] == 0) {
      freed.push_back(split);
    }
  }
  for (size_t index = 0; index < freed.size(); ++index) {
    for (const Link link : splits[freed[index]].next) {
      if (link >= 0 && --parents[link] == 0) {
        freed.push_back(link);
      }
    }
  }
  if (freed.size() != splits.size()) {
    reject("the branches of a tree form a cycle");
  }
}

/// The file lists the sets in the order of their splits, with a NaN after each.
void read_sets(const Attributes& attributes, Forest& forest) {
  const std::vector<double> values = reals_attribute(attributes, "membership_values");
  auto next = values.begin();
  for (const Forest::Split& split : forest.splits) {
    std::vector<double> set;
    if (split.tests_membership) {
      if (next == values.end()) {
        reject("attribute \"membership_values\" has fewer sets than there are membership tests");
      }
      const auto end = std::find_if(next, values.end(), [](double x) { return std::isnan(x); });
      set.assign(next, end);
      next = end == values.end() ? end : end + 1;
    }
    forest.add_set(std::move(set));
  }
  if (next != values.end()) {
    reject("attribute \"membership_values\" has more sets than there are membership tests");
  }
}

/// Finds a node's position in the file's lists from its ids.
class NodeIds {
 public:
  struct Entry {
    std::pair<int64_t, int64_t> tree_and_node;
    int64_t position;
  };

  NodeIds(const Integers& trees, const Integers& nodes) {
    entries_.reserve(trees.size());
    for (int64_t position = 0; position < std::ssize(trees); ++position) {
      entries_.push_back({{trees[position], nodes[position]}, position});
    }
    if (!std::ranges::is_sorted(entries_, {}, &Entry::tree_and_node)) {
      std::ranges::sort(entries_, {}, &Entry::tree_and_node);
    }
    const auto twin = std::ranges::adjacent_find(entries_, {}, &Entry::tree_and_node);
    if (twin != entries_.end()) {
      reject("tree {} has two nodes with the id {}", twin->tree_and_node.first,
             twin->tree_and_node.second);
    }
  }

  int64_t find(int64_t tree, int64_t node) {
    const std::pair ids(tree, node);
    // As a rule a tree's nodes are numbered from 0, and one tree is asked about at a time.
    if (node >= 0 && node < std::ssize(entries_) - tree_start_ &&
        entries_[tree_start_ + node].tree_and_node == ids) {
      return entries_[tree_start_ + node].position;
    }
    const auto found = std::ranges::lower_bound(entries_, ids, {}, &Entry::tree_and_node);
    if (found == entries_.end() || found->tree_and_node != ids) {
      reject("it refers to node {} of tree {}, which does not exist", node, tree);
    }
    tree_start_ = std::max<int64_t>(0, found - entries_.begin() - std::max<int64_t>(node, 0));
    return found->position;
  }

  /// In the order of their ids.
  const std::vector<Entry>& entries() const { return entries_; }

 private:
  std::vector<Entry> entries_;
  int64_t tree_start_ = 0;
};

std::vector<Mode> named_modes(const Attributes& attributes) {
  std::vector<Mode> modes;
  if (attributes.has("nodes_modes")) {
    for (const std::string& word : attributes.required<std::vector<std::string>>("nodes_modes")) {
      const auto mode =
          static_cast<Mode>(position_of_word("nodes_modes", word,
                                             {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT",
                                              "BRANCH_EQ", "BRANCH_NEQ", "LEAF"}));
      modes.push_back(mode == Mode::member ? Mode::leaf : mode);
    }
  }
  return modes;
}

/// `links` has each node's link. Some converters give weights to splits, where they never count.
void read_votes_by_id(const Attributes& attributes, const std::string& prefix, NodeIds& ids,
                      const std::vector<Link>& links, Forest& forest) {
  const Integers trees = attributes.integers(prefix + "treeids");
  const int64_t count = checked_index(prefix + "treeids", std::ssize(trees));
  const Integers nodes = integer_column(attributes, prefix + "nodeids", count);
  const std::string targets_name = prefix + "ids";
  const Integers targets = integer_column(attributes, targets_name, count);
  const std::vector<double> weights = real_column(attributes, prefix + "weights", count);

  std::vector<Link> voters(count);
  forest.first_vote.resize(links.size() - forest.splits.size() + 1);
  for (int64_t vote = 0; vote < count; ++vote) {
    voters[vote] = links[ids.find(trees[vote], nodes[vote])];
    if (voters[vote] < 0) {
      ++forest.first_vote[~voters[vote] + 1];
    }
  }
  std::partial_sum(forest.first_vote.begin(), forest.first_vote.end(), forest.first_vote.begin());
  forest.votes.resize(forest.first_vote.back());
  std::vector<std::int32_t> next_vote = forest.first_vote;
  for (int64_t vote = 0; vote < count; ++vote) {
    if (voters[vote] < 0) {
      forest.votes[next_vote[~voters[vote]]++] = {checked_index(targets_name, targets[vote]),
                                                  weights[vote]};
    }
  }
}

}  // namespace

Forest read_forest_by_position(const Attributes& attributes) {
  Forest forest;
  const auto& targets = attributes.required<Integers>("leaf_targetids");
  const int64_t leaves = checked_index("leaf_targetids", std::ssize(targets));
  const std::vector<double> weights = real_column(attributes, "leaf_weights", leaves);
  for (int64_t leaf = 0; leaf < leaves; ++leaf) {
    forest.votes.push_back({checked_index("leaf_targetids", targets[leaf]), weights[leaf]});
  }
  forest.first_vote.resize(leaves + 1);
  std::iota(forest.first_vote.begin(), forest.first_vote.end(), 0);

  const std::vector<double> modes = reals_attribute(attributes, "nodes_modes");
  const int64_t count = std::ssize(modes);
  const Tests tests(attributes, "nodes_splits", count);
  for (int64_t node = 0; node < count; ++node) {
    if (std::isnan(modes[node]) || modes[node] < 0 ||
        modes[node] > static_cast<int>(Mode::member)) {
      reject("attribute \"nodes_modes\" holds {}, which is no mode", modes[node]);
    }
    forest.splits.push_back(tests.split(node, static_cast<Mode>(modes[node])));
  }
  for (const size_t side : {0, 1}) {
    const std::string prefix = side == 0 ? "nodes_false" : "nodes_true";
    const std::string name = prefix + "nodeids";
    const Integers next = integer_column(attributes, name, count);
    const Integers is_leaf = integer_column(attributes, prefix + "leafs", count);
    for (int64_t node = 0; node < count; ++node) {
      forest.splits[node].next[side] = is_leaf[node] != 0 ? ~checked_index(name, next[node], leaves)
                                                          : checked_index(name, next[node], count);
    }
  }
  for (const int64_t root : attributes.required<Integers>("tree_roots")) {
    forest.roots.push_back(checked_index("tree_roots", root, count));
  }
  read_sets(attributes, forest);
  require_no_cycle(forest.splits);
  return forest;
}

Forest read_forest_by_id(const Attributes& attributes, const std::string& vote_prefix) {
  const std::vector<Mode> modes = named_modes(attributes);
  const int64_t count = std::ssize(modes);
  const Integers trees = integer_column(attributes, "nodes_treeids", count);
  NodeIds ids(trees, integer_column(attributes, "nodes_nodeids", count));
  const Tests tests(attributes, "nodes_values", count);
  const std::array next = {integer_column(attributes, "nodes_falsenodeids", count),
                           integer_column(attributes, "nodes_truenodeids", count)};

  std::vector<Link> links;
  links.reserve(count);
  Link leaves = 0;
  Link splits = 0;
  for (const Mode mode : modes) {
    links.push_back(mode == Mode::leaf ? ~leaves++ : splits++);
  }
  Forest forest;
  std::vector<bool> has_parent(count);
  for (int64_t node = 0; node < count; ++node) {
    if (modes[node] == Mode::leaf) {
      continue;
    }
    Forest::Split& split = forest.splits.emplace_back(tests.split(node, modes[node]));
    for (const size_t side : {0, 1}) {
      const int64_t child = ids.find(trees[node], next[side][node]);
      split.next[side] = links[child];
      has_parent[child] = true;
    }
  }
  require_no_cycle(forest.splits);

  // A tree's root is the node with the lowest id that no branch leads to.
  std::optional<int64_t> last_tree;
  for (const auto& [tree_and_node, position] : ids.entries()) {
    if (!has_parent[position] && tree_and_node.first != last_tree) {
      forest.roots.push_back(links[position]);
      last_tree = tree_and_node.first;
    }
  }
  read_votes_by_id(attributes, vote_prefix, ids, links, forest);
  return forest;
}

}  // namespace tenon
