// SVMClassifier and SVMRegressor. The standard says little about them; their attributes are the
// fields of a LIBSVM model, with the sign of rho turned.

#include <cmath>
#include <numeric>

#include "base/shape.h"
#include "ops/framework/attribute_lists.h"
#include "ops/ml/kernel_machine.h"
#include "ops/ml/linear.h"

namespace tenon {
namespace {

double dot(std::span<const double> values, const double* weights) {
  return std::inner_product(values.begin(), values.end(), weights, 0.0);
}

/// Only the first counts, unless there is one for each pair of classes.
double first_rho(const Attributes& attributes) {
  const std::vector<double> rho = reals_attribute(attributes, "rho");
  return rho.empty() ? 0 : rho[0];
}

/// The class probabilities p that best fit the pairs' chances r: the second method of Wu, Lin and
/// Weng (2004), which minimises p'Qp, the sum of (r[j][i] p[i] - r[i][j] p[j])^2, one class at a
/// time. It stops as early as LIBSVM does, since a closer fit would differ from the trained model's
/// answers in the third digit.
void couple_pairs(const double* chance, std::span<double> probabilities) {
  const size_t classes = probabilities.size();
  std::vector<double> q(classes * classes);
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
Predictor decisions_for_pairs(const Attributes& attributes, int64_t classes) {
  const Integers counts = attributes.integers("vectors_per_class");
  require_length("vectors_per_class", std::ssize(counts), classes);
  if (classes < 2 || std::ranges::min(counts) < 0) {
    reject("attribute \"vectors_per_class\" cannot be {}", to_string(counts));
  }
  Integers starts(classes + 1);
  std::partial_sum(counts.begin(), counts.end(), starts.begin() + 1, checked_add);
  const SupportVectors support(attributes, starts.back());
  const std::vector<double> coefficients = reals_attribute(attributes, "coefficients");
  require_length("coefficients", std::ssize(coefficients),
                 checked_multiply(classes - 1, starts.back()));
  std::vector<double> rho = reals_attribute(attributes, "rho");
  require_length("rho", std::ssize(rho), classes * (classes - 1) / 2);

  std::vector<Share> shares;
  // A vector has a coefficient against each class but its own.
  const auto add_share = [&](int64_t decision, int64_t own, int64_t other) {
    const auto row = coefficients.begin() + (other < own ? other : other - 1) * starts.back();
    shares.push_back({decision, starts[own], {row + starts[own], row + starts[own + 1]}});
  };
  for (int64_t first = 0, decision = 0; first < classes; ++first) {
    for (int64_t second = first + 1; second < classes; ++second, ++decision) {
      add_share(decision, first, second);
      add_share(decision, second, first);
    }
  }
  return kernel_machine(attributes, support, std::move(shares), std::move(rho));
}

/// Names a class from the pairs' decisions. Its scores are the classes' probabilities if it has
/// slopes, and else the decisions.
struct OneAgainstOne {
  int64_t classes;
  int64_t pairs;
  std::function<void(const RowBlock&)> decide;
  std::vector<double> slopes;
  std::vector<double> offsets;

  void operator()(const RowBlock& block) const {
    CountedVector<double> decisions(block.rows * pairs);
    RowBlock by_pairs = block;
    by_pairs.score_count = pairs;
    by_pairs.first_score = decisions.data();
    decide(by_pairs);
    std::vector<double> votes(classes);
    for (int64_t row = 0; row < block.rows; ++row) {
      count_votes(by_pairs.scores(row).data(), votes);
      block.classes[row] = top_class(votes);
    }
    if (!slopes.empty()) {
      turn_into_chances(by_pairs);
    }
    for (int64_t row = 0; row < block.rows; ++row) {
      if (!slopes.empty()) {
        couple_pairs(by_pairs.scores(row).data(), block.scores(row));
        continue;
      }
      std::ranges::copy(by_pairs.scores(row), block.scores(row).begin());
      if (classes == 2) {
        spread_margin(block.scores(row));
      }
    }
  }

  void count_votes(const double* decision, std::vector<double>& votes) const {
    std::ranges::fill(votes, 0);
    for (int64_t first = 0; first < classes; ++first) {
      for (int64_t second = first + 1; second < classes; ++second) {
        votes[*decision++ > 0 ? first : second] += 1;
      }
    }
  }

  /// Platt's scaling. The chances keep clear of 0 and 1, where the coupling would divide by zero.
  void turn_into_chances(const RowBlock& by_pairs) const {
    constexpr double least = 1e-7;
    for (int64_t row = 0; row < by_pairs.rows; ++row) {
      const std::span<double> decisions = by_pairs.scores(row);
      for (int64_t pair = 0; pair < pairs; ++pair) {
        decisions[pair] = -(decisions[pair] * slopes[pair] + offsets[pair]);
      }
    }
    apply_logistic(by_pairs.kernels, by_pairs.all_scores());
    for (double& chance : by_pairs.all_scores()) {
      chance = std::clamp(chance, least, 1 - least);
    }
  }
};

Predictor one_against_one(const Attributes& attributes, int64_t classes) {
  Predictor predictor = decisions_for_pairs(attributes, classes);
  OneAgainstOne machine{classes, predictor.score_count, std::move(predictor.predict),
                        reals_attribute(attributes, "prob_a"),
                        reals_attribute(attributes, "prob_b")};
  const bool has_chances = !machine.slopes.empty() || !machine.offsets.empty();
  if (has_chances) {
    require_length("prob_a", std::ssize(machine.slopes), machine.pairs);
    require_length("prob_b", std::ssize(machine.offsets), machine.pairs);
  }
  predictor.score_count = has_chances || classes == 2 ? classes : machine.pairs;
  predictor.predict = std::move(machine);
  return predictor;
}

/// Without support vectors, the coefficients weigh the features themselves.
Predictor plain_functions(const Attributes& attributes, int64_t count) {
  const Linear linear(count, reals_attribute(attributes, "coefficients"),
                      std::vector(count, first_rho(attributes)));
  return linear.predictor();
}

Predictor one_against_rest(const Attributes& attributes, int64_t classes) {
  Predictor predictor = plain_functions(attributes, classes);
  predictor.predict = [score = std::move(predictor.predict)](const RowBlock& block) {
    score(block);
    for (int64_t row = 0; row < block.rows; ++row) {
      block.classes[row] = top_class(block.scores(row));
    }
  };
  return predictor;
}

void import_classifier(Import& node) {
  const Attributes& attributes = node.attributes;
  const Tensor labels = labels_attribute(attributes, "classlabels_ints");
  const Integers counts = attributes.integers("vectors_per_class");
  const bool has_vectors = std::ranges::count(counts, 0) < std::ssize(counts);
  Predictor predictor =
      (has_vectors ? one_against_one : one_against_rest)(attributes, labels.size());
  predictor.transform = transform_attribute(attributes);
  predictor.labels = labels;
  node.attributes = prepare(std::move(predictor));
}

Predictor lone_decision(const Attributes& attributes) {
  const int64_t count = attributes.integer("n_supports", 0);
  if (count == 0) {
    return plain_functions(attributes, 1);
  }
  const SupportVectors support(attributes, count);
  std::vector<double> coefficients = reals_attribute(attributes, "coefficients");
  require_length("coefficients", std::ssize(coefficients), count);
  return kernel_machine(attributes, support, {{0, 0, std::move(coefficients)}},
                        {first_rho(attributes)});
}

void import_regressor(Import& node) {
  const Attributes& attributes = node.attributes;
  Predictor predictor = lone_decision(attributes);
  predictor.transform = transform_attribute(attributes);
  if (attributes.flag("one_class")) {
    predictor.predict = [decide = std::move(predictor.predict)](const RowBlock& block) {
      decide(block);
      for (double& score : block.all_scores()) {
        score = score > 0 ? 1 : -1;
      }
    };
  }
  node.attributes = prepare(std::move(predictor));
}

}  // namespace

constexpr auto support_vector_table = std::to_array<Operator>({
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
extern constexpr OperatorTable support_vector_operators = support_vector_table;

}  // namespace tenon
