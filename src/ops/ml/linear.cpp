#include "ops/ml/linear.h"

#include "ops/framework/attribute_lists.h"
#include "ops/framework/row_blocks.h"

namespace tenon {

Linear::Linear(int64_t count, std::vector<double> coefficients, std::vector<double> intercepts)
    : count_(count), coefficients_(std::move(coefficients)), intercepts_(std::move(intercepts)) {
  if (count < 1 || coefficients_.empty() || std::ssize(coefficients_) % count != 0) {
    reject("its {} coefficients cannot be shared out among {} scores", coefficients_.size(), count);
  }
  if (intercepts_.empty()) {
    intercepts_.resize(count);
  }
  require_length("intercepts", std::ssize(intercepts_), count);
}

void Linear::score_rows(const RowBlock& block) const {
  for (int64_t index = 0; index < count_; ++index) {
    const auto weights =
        std::span(coefficients_).subspan(index * block.feature_count, block.feature_count);
    const StridedRows<double> sums{block.first_score + index, block.rows, block.score_count};
    if (block.has_float32) {
      block.kernels.for_reals<float>().dot(block.features<float>(), weights, sums);
    } else {
      block.kernels.for_reals<double>().dot(block.features<double>(), weights, sums);
    }
    for (int64_t row = 0; row < sums.count; ++row) {
      *sums[row] += intercepts_[index];
    }
  }
}

Predictor Linear::predictor() const {
  return {.feature_count = feature_count(),
          .score_count = count_,
          .predict = [self = *this](const RowBlock& block) { self.score_rows(block); },
          .reads_float32 = true,
          .block_rows = rows_in_cache(feature_count() + count_),
          .cycles_per_row = static_cast<double>(coefficients_.size()) / 2};
}

}  // namespace tenon
