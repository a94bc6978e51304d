#include "ops/ml/core/linear.h"

#include "ops/core/attribute_lists.h"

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
    const double* coefficients = &coefficients_[index * block.feature_count];
    for (int64_t row = 0; row < block.rows; ++row) {
      block.scores(row)[index] = dot(block.features(row), coefficients) + intercepts_[index];
    }
  }
}

}  // namespace tenon
