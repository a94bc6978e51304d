#include "ops/ml/transform.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "ops/framework/attribute_lists.h"

namespace tenon {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// With `skips_zeros`, a score of zero stays zero and takes no share.
void softmax(const HostKernels& kernels, std::span<double> scores, size_t width, bool skips_zeros) {
  const auto counts = [&](double score) { return !skips_zeros || score != 0; };
  for (size_t start = 0; start < scores.size(); start += width) {
    double largest = -infinity;
    for (const double score : scores.subspan(start, width)) {
      largest = counts(score) ? std::max(largest, score) : largest;
    }
    for (double& score : scores.subspan(start, width)) {
      score = counts(score) ? score - largest : -infinity;
    }
  }
  kernels.exponentiate(scores);
  for (size_t start = 0; start < scores.size(); start += width) {
    const std::span<double> row = scores.subspan(start, width);
    const double sum = std::accumulate(row.begin(), row.end(), 0.0);
    for (double& score : row) {
      score = sum == 0 ? 0 : score / sum;
    }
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

void apply_logistic(const HostKernels& kernels, std::span<double> values) {
  for (double& value : values) {
    value = -value;
  }
  kernels.exponentiate(values);
  for (double& value : values) {
    value = 1 / (1 + value);
  }
}

void apply_transform(const HostKernels& kernels, Transform transform, std::span<double> scores,
                     int64_t width) {
  if (transform == Transform::softmax || transform == Transform::softmax_zero) {
    softmax(kernels, scores, width, transform == Transform::softmax_zero);
  } else if (transform == Transform::logistic) {
    apply_logistic(kernels, scores);
  } else if (transform == Transform::probit) {
    std::ranges::transform(scores, scores.begin(), probit);
  }
}

}  // namespace tenon
