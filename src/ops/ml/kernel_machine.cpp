#include "ops/ml/kernel_machine.h"

#include <cmath>

#include "base/shape.h"
#include "ops/framework/attribute_lists.h"
#include "ops/ml/linear.h"
#include "ops/ml/vector_set.h"

namespace tenon {
namespace {

struct Kernel {
  enum class Kind : std::uint8_t { linear, polynomial, radial, sigmoid };

  Kind kind;
  double gamma = 0;
  double offset = 0;
  double degree = 0;
};

Kernel kernel_attribute(const Attributes& attributes) {
  const auto kind = choice_attribute<Kernel::Kind>(attributes, "kernel_type",
                                                   {"LINEAR", "POLY", "RBF", "SIGMOID"});
  const std::vector<double> parameters = reals_attribute(attributes, "kernel_params");
  if (parameters.empty()) {
    return {kind};
  }
  require_length("kernel_params", std::ssize(parameters), 3);
  return {kind, parameters[0], parameters[1], parameters[2]};
}

/// The usual degrees take a few products, which is much faster than pow().
void raise(std::span<double> values, double degree) {
  constexpr double highest_usual = 16;
  if (degree < 1 || degree > highest_usual || degree != std::trunc(degree)) {
    for (double& value : values) {
      value = std::pow(value, degree);
    }
    return;
  }
  const std::vector<double> bases(values.begin(), values.end());
  for (int power = 1; power < degree; ++power) {
    std::ranges::transform(values, bases, values.begin(), std::multiplies());
  }
}

/// Turns squared distances, for the radial kernel, or products into the kernel's values.
void apply_kernel(const HostKernels& kernels, Kernel kernel, std::span<double> values) {
  if (kernel.kind == Kernel::Kind::radial) {
    for (double& value : values) {
      value *= -kernel.gamma;
    }
    kernels.exponentiate(values);
    return;
  }
  for (double& value : values) {
    value = kernel.gamma * value + kernel.offset;
  }
  if (kernel.kind == Kernel::Kind::polynomial) {
    raise(values, kernel.degree);
    return;
  }
  // tanh(x) = 1 - 2 / (e^2x + 1)
  kernels.exponentiate(values);
  for (double& value : values) {
    value = 1 - 2 / (value * value + 1);
  }
}

struct KernelMachine {
  Kernel kernel;
  VectorSet<double> vectors;
  std::vector<Share> shares;
  std::vector<double> intercepts;

  void operator()(const RowBlock& block) const {
    const bool is_radial = kernel.kind == Kernel::Kind::radial;
    CountedVector<double> values =
        vectors.measure(block.kernels, is_radial ? Measure::squared_distance : Measure::product,
                        block.features<double>());
    apply_kernel(block.kernels, kernel, values);
    for (int64_t row = 0; row < block.rows; ++row) {
      std::ranges::copy(intercepts, block.scores(row).begin());
    }
    std::vector<double> sums(block.rows);
    for (const auto& [decision, first_vector, coefficients] : shares) {
      block.kernels.for_reals<double>().dot(
          {values.data() + first_vector, block.rows, vectors.stride()}, coefficients,
          {sums.data(), block.rows, 1});
      for (int64_t row = 0; row < block.rows; ++row) {
        block.scores(row)[decision] += sums[row];
      }
    }
  }
};

/// With the linear kernel, each decision's vectors add up to one.
Linear summed_up(const SupportVectors& support, const std::vector<Share>& shares,
                 std::vector<double> intercepts) {
  const int64_t length = support.length;
  const int64_t decisions = std::ssize(intercepts);
  std::vector<double> weights(checked_multiply(decisions, length));
  for (const auto& [decision, first_vector, coefficients] : shares) {
    const double* vector = support.values.data() + first_vector * length;
    for (const double coefficient : coefficients) {
      for (double& weight : std::span(weights).subspan(decision * length, length)) {
        weight += coefficient * *vector++;
      }
    }
  }
  return {decisions, std::move(weights), std::move(intercepts)};
}

}  // namespace

SupportVectors::SupportVectors(const Attributes& attributes, int64_t vector_count)
    : values(reals_attribute(attributes, "support_vectors")), count(vector_count) {
  if (count < 1 || values.empty() || std::ssize(values) % count != 0) {
    reject("the {} values of \"support_vectors\" do not make {} vectors", values.size(), count);
  }
  length = std::ssize(values) / count;
}

Predictor kernel_machine(const Attributes& attributes, const SupportVectors& support,
                         std::vector<Share> shares, std::vector<double> intercepts) {
  const Kernel kernel = kernel_attribute(attributes);
  if (kernel.kind == Kernel::Kind::linear) {
    return summed_up(support, shares, std::move(intercepts)).predictor();
  }
  VectorSet<double> vectors(support.values, support.count, support.length);
  Predictor predictor{.feature_count = support.length,
                      .score_count = std::ssize(intercepts),
                      .block_rows = VectorSet<double>::block_rows,
                      .cycles_per_row = vectors.cycles_per_row()};
  predictor.predict =
      KernelMachine{kernel, std::move(vectors), std::move(shares), std::move(intercepts)};
  return predictor;
}

}  // namespace tenon
