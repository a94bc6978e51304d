// SVMClassifier and SVMRegressor. The standard says little about them; their attributes are the
// fields of a LIBSVM model, with the sign of rho turned.

#include <cmath>
#include <numeric>

#include "base/shape.h"
#include "ops/core/attribute_lists.h"
#include "ops/ml/core/linear.h"

namespace tenon {
namespace {

class SupportVectors {
 public:
  SupportVectors(const Attributes& attributes, int64_t count)
      : count_(count),
        vectors_(reals_attribute(attributes, "support_vectors")),
        kernel_(choice_attribute<Kernel>(attributes, "kernel_type",
                                         {"LINEAR", "POLY", "RBF", "SIGMOID"})) {
    if (count < 1 || vectors_.empty() || std::ssize(vectors_) % count != 0) {
      reject("the {} values of \"support_vectors\" do not make {} vectors", vectors_.size(), count);
    }
    const std::vector<double> parameters = reals_attribute(attributes, "kernel_params");
    if (!parameters.empty()) {
      require_length("kernel_params", std::ssize(parameters), 3);
      gamma_ = parameters[0];
      offset_ = parameters[1];
      degree_ = parameters[2];
    }
  }

  int64_t count() const { return count_; }
  int64_t feature_count() const { return std::ssize(vectors_) / count_; }

  /// The kernel's value between the features and each vector.
  std::vector<double> similarities(std::span<const double> features) const {
    std::vector<double> values(count_);
    for (int64_t index = 0; index < count_; ++index) {
      values[index] = similarity(features, &vectors_[index * features.size()]);
    }
    return values;
  }

 private:
  enum class Kernel : std::uint8_t { linear, polynomial, radial, sigmoid };

  double similarity(std::span<const double> features, const double* vector) const {
    if (kernel_ == Kernel::radial) {
      double squared_distance = 0;
      for (const double feature : features) {
        const double difference = feature - *vector++;
        squared_distance += difference * difference;
      }
      return std::exp(-gamma_ * squared_distance);
    }
    const double product = dot(features, vector);
    if (kernel_ == Kernel::linear) {
      return product;
    }
    const double scaled = gamma_ * product + offset_;
    return kernel_ == Kernel::polynomial ? std::pow(scaled, degree_) : std::tanh(scaled);
  }

  int64_t count_;
  std::vector<double> vectors_;
  Kernel kernel_;
  double gamma_ = 0;
  double offset_ = 0;
  double degree_ = 0;
};

/// Only the first counts, unless there is one for each pair of classes.
double first_rho(const Attributes& attributes) {
  const std::vector<double> rho = reals_attribute(attributes, "rho");
  return rho.empty() ? 0 : rho[0];
}

/// The class probabilities p that best fit the pairs' chances r: the second method of Wu, Lin and
/// Weng (2004), which minimises p'Qp, the sum of (r[j][i] p[i] - r[i][j] p[j])^2, one class at a
/// time. It stops as early as LIBSVM does, since a closer fit would differ from the trained model's
/// answers in the third digit.
void couple_pairs(const std::vector<double>& chances, std::span<double> probabilities) {
  const size_t classes = probabilities.size();
  std::vector<double> q(classes * classes);
  auto chance = chances.begin();
  for (size_t first = 0; first < classes; ++first) {
    for (size_t second = first + 1; second < classes; ++second) {
      const double wins = *chance++;
      const double loses = 1 - wins;
      q[first * classes + first] += loses * loses;
      q[second * classes + second] += wins * wins;
      q[first * classes + second] = -wins * loses;
      q[second * classes + first] = -wins * loses;
    }
  }
  const double tolerance = 0.005 / static_cast<double>(classes);
  std::ranges::fill(probabilities, 1 / static_cast<double>(classes));
  // Half the gradient, Qp. At the minimum each of its elements equals p'Qp.
  std::vector<double> slopes(classes);
  for (size_t index = 0; index < classes; ++index) {
    slopes[index] = dot(probabilities, &q[index * classes]);
  }
  for (size_t sweep = 0; sweep < std::max<size_t>(100, classes); ++sweep) {
    const double cost = dot(probabilities, slopes.data());
    const auto is_settled = [&](double slope) { return std::abs(slope - cost) < tolerance; };
    if (std::ranges::all_of(slopes, is_settled)) {
      return;
    }
    for (size_t moved = 0; moved < classes; ++moved) {
      const double* row = &q[moved * classes];
      const double step = (dot(probabilities, slopes.data()) - slopes[moved]) / row[moved];
      probabilities[moved] += step;
      for (size_t index = 0; index < classes; ++index) {
        probabilities[index] /= 1 + step;
        slopes[index] = (slopes[index] + step * row[index]) / (1 + step);
      }
    }
  }
}

/// One decision for each pair of classes, in the order (0,1), (0,2), ... (1,2), ... A positive one
/// is a vote for the first of the pair.
class OneAgainstOne {
 public:
  OneAgainstOne(const Attributes& attributes, int64_t classes)
      : starts_(starts_of_classes(attributes, classes)),
        vectors_(attributes, starts_.back()),
        coefficients_(reals_attribute(attributes, "coefficients")),
        rho_(reals_attribute(attributes, "rho")),
        slopes_(reals_attribute(attributes, "prob_a")),
        offsets_(reals_attribute(attributes, "prob_b")) {
    const int64_t pairs = classes * (classes - 1) / 2;
    require_length("coefficients", std::ssize(coefficients_), (classes - 1) * vectors_.count());
    require_length("rho", std::ssize(rho_), pairs);
    if (!slopes_.empty() || !offsets_.empty()) {
      require_length("prob_a", std::ssize(slopes_), pairs);
      require_length("prob_b", std::ssize(offsets_), pairs);
    }
  }

  int64_t feature_count() const { return vectors_.feature_count(); }

  /// The scores are the classes' probabilities if it has those, and else the pairs' decisions.
  int64_t score_count() const {
    return !slopes_.empty() || class_count() == 2 ? class_count() : std::ssize(rho_);
  }

  void operator()(const RowBlock& block) const {
    for (int64_t row = 0; row < block.rows; ++row) {
      std::vector<double> votes(class_count());
      std::vector<double> decisions = decide(block.features(row), votes);
      block.classes[row] = top_class(votes);
      if (!slopes_.empty()) {
        turn_into_chances(decisions);
        couple_pairs(decisions, block.scores(row));
        continue;
      }
      std::ranges::copy(decisions, block.scores(row).begin());
      if (class_count() == 2) {
        spread_margin(block.scores(row));
      }
    }
  }

 private:
  static Integers starts_of_classes(const Attributes& attributes, int64_t classes) {
    const Integers counts = attributes.integers("vectors_per_class");
    require_length("vectors_per_class", std::ssize(counts), classes);
    if (classes < 2 || std::ranges::min(counts) < 0) {
      reject("attribute \"vectors_per_class\" cannot be {}", to_string(counts));
    }
    Integers starts(classes + 1);
    std::partial_sum(counts.begin(), counts.end(), starts.begin() + 1, checked_add);
    return starts;
  }

  int64_t class_count() const { return std::ssize(starts_) - 1; }

  std::vector<double> decide(std::span<const double> features, std::vector<double>& votes) const {
    const std::vector<double> similarities = vectors_.similarities(features);
    // A vector has a coefficient against each class but its own.
    const auto weigh = [&](int64_t own, int64_t other) {
      const int64_t start = starts_[own];
      const int64_t row = other < own ? other : other - 1;
      return dot(std::span(similarities).subspan(start, starts_[own + 1] - start),
                 coefficients_.data() + row * vectors_.count() + start);
    };
    std::vector<double> decisions = rho_;
    auto decision = decisions.begin();
    for (int64_t first = 0; first < class_count(); ++first) {
      for (int64_t second = first + 1; second < class_count(); ++second, ++decision) {
        *decision += weigh(first, second) + weigh(second, first);
        votes[*decision > 0 ? first : second] += 1;
      }
    }
    return decisions;
  }

  /// Platt's scaling. The chances keep clear of 0 and 1, where the coupling would divide by zero.
  void turn_into_chances(std::vector<double>& decisions) const {
    constexpr double least = 1e-7;
    for (size_t pair = 0; pair < decisions.size(); ++pair) {
      const double chance = logistic(-(decisions[pair] * slopes_[pair] + offsets_[pair]));
      decisions[pair] = std::clamp(chance, least, 1 - least);
    }
  }

  /// Where each class's vectors begin, and then their number.
  Integers starts_;
  SupportVectors vectors_;
  std::vector<double> coefficients_;
  std::vector<double> rho_;
  std::vector<double> slopes_;
  std::vector<double> offsets_;
};

/// Without support vectors, the coefficients weigh the features themselves.
Linear plain_functions(const Attributes& attributes, int64_t count) {
  return {count, reals_attribute(attributes, "coefficients"),
          std::vector(count, first_rho(attributes))};
}

void import_classifier(Import& node) {
  const Attributes& attributes = node.attributes;
  Predictor predictor{.transform = transform_attribute(attributes),
                      .labels = labels_attribute(attributes, "classlabels_ints")};
  const int64_t classes = predictor.labels->size();
  const Integers counts = attributes.integers("vectors_per_class");
  if (std::ranges::count(counts, 0) < std::ssize(counts)) {
    OneAgainstOne machine(attributes, classes);
    predictor.feature_count = machine.feature_count();
    predictor.score_count = machine.score_count();
    predictor.predict = std::move(machine);
  } else {
    const Linear linear = plain_functions(attributes, classes);
    predictor.feature_count = linear.feature_count();
    predictor.score_count = classes;
    predictor.predict = [linear](const RowBlock& block) {
      linear.score_rows(block);
      for (int64_t row = 0; row < block.rows; ++row) {
        block.classes[row] = top_class(block.scores(row));
      }
    };
  }
  node.attributes = prepare(std::move(predictor));
}

void import_regressor(Import& node) {
  const Attributes& attributes = node.attributes;
  Predictor predictor{.transform = transform_attribute(attributes)};
  const int64_t count = attributes.integer("n_supports", 0);
  if (count == 0) {
    const Linear linear = plain_functions(attributes, 1);
    predictor.feature_count = linear.feature_count();
    predictor.predict = [linear](const RowBlock& block) { linear.score_rows(block); };
  } else {
    const SupportVectors vectors(attributes, count);
    const std::vector<double> coefficients = reals_attribute(attributes, "coefficients");
    require_length("coefficients", std::ssize(coefficients), count);
    predictor.feature_count = vectors.feature_count();
    predictor.predict = [=, rho = first_rho(attributes)](const RowBlock& block) {
      for (int64_t row = 0; row < block.rows; ++row) {
        const std::vector<double> similarities = vectors.similarities(block.features(row));
        block.scores(row)[0] = dot(similarities, coefficients.data()) + rho;
      }
    };
  }
  if (attributes.flag("one_class")) {
    predictor.predict = [decide = std::move(predictor.predict)](const RowBlock& block) {
      decide(block);
      for (double& score : std::span(block.all_scores, block.rows)) {
        score = score > 0 ? 1 : -1;
      }
    };
  }
  node.attributes = prepare(std::move(predictor));
}

constexpr auto operators = std::to_array<Operator>({
    predictor_operator(
        "ai.onnx.ml.SVMClassifier", 2,
        "classlabels_ints classlabels_strings coefficients kernel_params kernel_type "
        "post_transform prob_a prob_b rho support_vectors vectors_per_class",
        import_classifier),
    predictor_operator("ai.onnx.ml.SVMRegressor", 1,
                       "coefficients kernel_params kernel_type n_supports one_class post_transform "
                       "rho support_vectors",
                       import_regressor),
});

}  // namespace

std::span<const Operator> support_vector_operators() {
  return operators;
}

}  // namespace tenon
