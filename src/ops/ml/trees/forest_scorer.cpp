#include <cmath>

#include "base/shape.h"
#include "ops/framework/inference.h"
#include "ops/ml/trees/forest.h"
#include "ops/ml/trees/tree_sweep.h"
#include "ops/ml/trees/tree_walk.h"

namespace tenon {
namespace {

/// A block's keys and scores should stay in the cache. The more rows it has, the less often a
/// tree is fetched.
constexpr int64_t block_bytes = 512 << 10;
constexpr double cycles_per_key = 1;

template <typename Key>
class ForestScorer {
 public:
  ForestScorer(const Forest& forest, const KeyedForest<Key>& keyed)
      : columns_(keyed.columns()),
        walk_(forest, keyed),
        sweep_(TreeSweep<Key>::of(forest, keyed)),
        takes_extreme_(takes_extreme(forest.aggregate)),
        base_values_(forest.base_values) {
    if (forest.aggregate == Forest::Aggregate::average && !forest.roots.empty()) {
      divisor_ = static_cast<double>(forest.roots.size());
    }
  }

  double cycles_per_row() const {
    return walk_.cycles_per_row() + cycles_per_key * static_cast<double>(columns_.count());
  }

  int64_t block_rows(int64_t targets) const {
    const int64_t row_bytes = columns_.count() * int64_t{sizeof(Key)} + targets * 8;
    return std::clamp(block_bytes / row_bytes / sweep_group, int64_t{1}, int64_t{32}) * sweep_group;
  }

  void operator()(const RowBlock& block) const {
    const auto scratch = std::make_unique_for_overwrite<Key[]>(block.rows * columns_.count());
    columns_.make_keys(block, scratch.get());
    const StridedRows<const Key> keys{scratch.get(), block.rows, columns_.count()};
    if (takes_extreme_) {
      std::ranges::fill(block.all_scores(), std::nan(""));
    }
    const double walk_cycles = walk_.cycles_per_row() * static_cast<double>(block.rows);
    if (sweep_ && sweep_->cycles(block.kernels, block.rows) < walk_cycles) {
      sweep_->vote(block.kernels, keys, block.score_rows());
    } else {
      walk_.vote(keys, block.score_rows(), block.threads);
    }
    for (int64_t row = 0; row < block.rows; ++row) {
      finish(block.scores(row));
    }
  }

 private:
  void finish(std::span<double> scores) const {
    for (size_t target = 0; target < scores.size(); ++target) {
      double& score = scores[target];
      score = takes_extreme_ && std::isnan(score) ? 0 : score / divisor_;
      if (!base_values_.empty()) {
        score += base_values_[base_values_.size() == 1 ? 0 : target];
      }
    }
  }

  KeyColumns columns_;
  TreeWalk<Key> walk_;
  std::optional<TreeSweep<Key>> sweep_;
  bool takes_extreme_;
  double divisor_ = 1;
  std::vector<double> base_values_;
};

/// False if the forest is too large for such keys.
template <typename Key>
bool use_scorer(Predictor& predictor, const Forest& forest) {
  const KeyedForest<Key> keyed(forest);
  if (!TreeWalk<Key>::can_hold(forest, keyed)) {
    return false;
  }
  ForestScorer<Key> scorer(forest, keyed);
  predictor.cycles_per_row = scorer.cycles_per_row();
  predictor.block_rows = scorer.block_rows(predictor.score_count);
  predictor.predict = std::move(scorer);
  return true;
}

}  // namespace

void predict_with_forest(Predictor& predictor, Forest forest, ElementType input_type) {
  join_equalities(forest);
  predictor.reads_float32 =
      input_type == ElementType::float32 && use_scorer<std::int32_t>(predictor, forest);
  if (!predictor.reads_float32 && !use_scorer<int64_t>(predictor, forest)) {
    reject("its trees have too many nodes");
  }
}

}  // namespace tenon
