#pragma once

#include "ops/ml/predictor.h"

namespace tenon {

/// One affine function of the features for each score.
class Linear {
 public:
  /// `coefficients` is row-major [count, features]. There are `count` intercepts, or none.
  Linear(int64_t count, std::vector<double> coefficients, std::vector<double> intercepts);

  int64_t count() const { return count_; }
  int64_t feature_count() const { return std::ssize(coefficients_) / count_; }

  /// Sets the first count() scores of each row. It takes features of either type.
  void score_rows(const RowBlock& block) const;

  /// One whose scores are these functions' values.
  Predictor predictor() const;

 private:
  int64_t count_;
  std::vector<double> coefficients_;
  std::vector<double> intercepts_;
};

}  // namespace tenon
