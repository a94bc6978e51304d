#pragma once

// The decision functions of a support vector machine: weighted sums of a kernel's values between a
// row and the support vectors.

#include "ops/ml/predictor.h"

namespace tenon {

/// The part that some neighbouring support vectors have in one decision.
struct Share {
  int64_t decision;
  int64_t first_vector;
  std::vector<double> coefficients;
};

struct SupportVectors {
  /// Throws unless the attributes have that many of them.
  SupportVectors(const Attributes& attributes, int64_t vector_count);

  /// Row-major [count, length].
  std::vector<double> values;
  int64_t count;
  int64_t length;
};

/// A predictor whose scores are the decisions, one for each of the `intercepts`. The attributes
/// give the kernel.
Predictor kernel_machine(const Attributes& attributes, const SupportVectors& support,
                         std::vector<Share> shares, std::vector<double> intercepts);

}  // namespace tenon
