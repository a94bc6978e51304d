#include "ops/ml/core/transform.h"

#include <cmath>
#include <numbers>

#include "ops/core/attribute_lists.h"

namespace tenon {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// With `skips_zeros`, a score of zero stays zero and takes no share.
void softmax(std::span<double> scores, bool skips_zeros) {
  const auto counts = [&](double score) { return !skips_zeros || score != 0; };
  double largest = -infinity;
  for (const double score : scores) {
    largest = counts(score) ? std::max(largest, score) : largest;
  }
  double sum = 0;
  for (double& score : scores) {
    score = counts(score) ? std::exp(score - largest) : 0;
    sum += score;
  }
  for (double& score : scores) {
    score = sum == 0 ? 0 : score / sum;
  }
}

/// The standard normal distribution's quantile, by Newton's method on the logarithm of the lower
/// tail. That is concave and the first guess lies left of the root, so the steps rise to it.
double probit(double probability) {
  const double tail = std::min(probability, 1 - probability);
  if (!(tail > 0)) {
    return tail == 0 ? std::copysign(infinity, probability - 0.5) : std::nan("");
  }
  if (tail == 0.5) {
    return 0;
  }
  constexpr int max_steps = 30;
  constexpr double peak_density = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  // Below the least normal number, the tail's area would underflow on the way.
  const double target = std::max(tail, std::numeric_limits<double>::min());
  double quantile = -std::sqrt(-2 * std::log(target));
  for (int count = 0; count < max_steps; ++count) {
    const double area = std::erfc(-quantile / std::numbers::sqrt2) / 2;
    const double density = peak_density * std::exp(-quantile * quantile / 2);
    const double step = std::log(target / area) * area / density;
    quantile += step;
    // The error that is left is about the square of the step.
    if (std::abs(step) < 1e-9) {
      break;
    }
  }
  return std::copysign(quantile, probability - 0.5);
}

}  // namespace

Transform transform_attribute(const Attributes& attributes) {
  return choice_attribute<Transform>(attributes, "post_transform",
                                     {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
}

double logistic(double value) {
  return 1 / (1 + std::exp(-value));
}

void apply_transform(Transform transform, std::span<double> scores) {
  if (transform == Transform::softmax || transform == Transform::softmax_zero) {
    softmax(scores, transform == Transform::softmax_zero);
  } else if (transform != Transform::none) {
    std::ranges::transform(scores, scores.begin(),
                           transform == Transform::logistic ? logistic : probit);
  }
}

}  // namespace tenon
