#pragma once

// What trees, linear models and support vector machines share. Each turns a row of features into
// a row of scores, on the host and in float64, and a classifier names a class too.

#include <functional>

#include "ops/framework/builder.h"
#include "ops/ml/transform.h"
#include "primitives/host_kernels.h"

namespace tenon {

/// Some rows of the input, and room for their results. The scores start at zero.
struct RowBlock {
  const HostKernels& kernels;
  /// How many the block may use.
  int threads;
  int64_t rows;
  int64_t feature_count;
  int64_t score_count;
  bool has_float32;
  const void* first_feature;
  double* first_score;
  /// For a classifier: each row's class, as a position among the labels.
  int64_t* classes;

  /// `Real` is float if it has_float32, and else double.
  template <typename Real>
  StridedRows<const Real> features() const {
    return {static_cast<const Real*>(first_feature), rows, feature_count};
  }
  StridedRows<double> score_rows() const { return {first_score, rows, score_count}; }
  std::span<double> all_scores() const {
    return {first_score, static_cast<size_t>(rows * score_count)};
  }
  std::span<double> scores(int64_t row) const {
    return all_scores().subspan(row * score_count, score_count);
  }
};

struct Predictor {
  int64_t feature_count = 0;
  /// The input may have more columns than that.
  bool ignores_other_features = false;
  int64_t score_count = 1;
  ElementType score_type = ElementType::float32;
  /// It comes after `predict`.
  Transform transform = Transform::none;
  /// Only a classifier has them.
  std::optional<Tensor> labels{};
  /// Many threads call it at once.
  std::function<void(const RowBlock&)> predict{};
  /// An input of float32 reaches `predict` as it is. Any other becomes float64.
  bool reads_float32 = false;
  /// The most rows that `predict` should get at once, and a rough cost for each.
  int64_t block_rows = 1;
  double cycles_per_row = 0;
};

/// A classifier's labels, from `classlabels_strings` or the list of integers with this name.
Tensor labels_attribute(const Attributes& attributes, std::string_view integers_name);

/// The position of the first of the highest scores. They are compared as float32: a model's weights
/// were rounded to that, and what is left of the rounding must not break a tie.
int64_t top_class(std::span<const double> scores);

/// Turns the first of two scores, a margin in favour of the second class, into one for each class.
void spread_margin(std::span<double> scores);

void predictor_types(Inference& inference);
void predictor_shape(Inference& inference);
void compute_predictor(Computation& computation);

/// `import` must leave a Predictor as the node's prepared form.
constexpr Operator predictor_operator(std::string_view name, size_t outputs,
                                      std::string_view attributes, void (*import)(Import&)) {
  return {.name = name,
          .max_outputs = outputs,
          .attributes = attributes,
          .accepts = Accepts::numbers,
          .import = import,
          .types = predictor_types,
          .shape = predictor_shape,
          .compute = compute_predictor};
}

}  // namespace tenon
