// LinearClassifier and LinearRegressor.

#include "ops/framework/attribute_lists.h"
#include "ops/ml/linear.h"

namespace tenon {
namespace {

void import_regressor(Import& node) {
  const Attributes& attributes = node.attributes;
  const Linear linear(attributes.integer("targets", 1), reals_attribute(attributes, "coefficients"),
                      reals_attribute(attributes, "intercepts"));
  Predictor predictor = linear.predictor();
  predictor.transform = transform_attribute(attributes);
  node.attributes = prepare(std::move(predictor));
}

/// No attribute says how many functions a classifier has, and two classes may share one.
Linear classifier_functions(const Import& node, int64_t classes) {
  std::vector<double> coefficients = reals_attribute(node.attributes, "coefficients");
  std::vector<double> intercepts = reals_attribute(node.attributes, "intercepts");
  const Fact& input = node.input(0)->fact;
  const bool fits_one = input.rank() > 0 && input.shape->back() == std::ssize(coefficients);
  int64_t count = std::ssize(intercepts);
  if (count == 0) {
    count = fits_one ? 1 : classes;
  }
  if (count != classes && (count != 1 || classes != 2)) {
    reject("it has {} class labels, and coefficients for {}", classes, count);
  }
  // ONNX Runtime's own sample, logreg_iris.onnx, is such a model.
  const int64_t features =
      input.rank() > 0 && input.shape->back().is_constant() ? input.shape->back().value() : 0;
  if (count > 0 && features > 0 && features < std::ssize(coefficients) / count) {
    node.remark(fmt::format(
        "its input has {} features, so only {} of its {} coefficients are used, as by ONNX Runtime",
        features, features * count, coefficients.size()));
    coefficients.resize(features * count);
  }
  return {count, std::move(coefficients), std::move(intercepts)};
}

void import_classifier(Import& node) {
  Tensor labels = labels_attribute(node.attributes, "classlabels_ints");
  const Linear linear = classifier_functions(node, labels.size());
  Predictor predictor = linear.predictor();
  predictor.score_count = labels.size();
  predictor.transform = transform_attribute(node.attributes);
  // A lone integer label is for the rows with a positive score, and the others get 0.
  if (labels.size() == 1 && labels.type() == ElementType::int64) {
    labels = Tensor::from<int64_t>({2}, {0, labels.values<int64_t>()[0]});
  }
  const bool has_margin = linear.count() < labels.size();
  predictor.labels = labels;
  predictor.predict = [linear, has_margin](const RowBlock& block) {
    linear.score_rows(block);
    for (int64_t row = 0; row < block.rows; ++row) {
      const std::span<double> scores = block.scores(row);
      block.classes[row] = has_margin ? top_class(std::array{0.0, scores[0]}) : top_class(scores);
      if (linear.count() < block.score_count) {
        spread_margin(scores);
      }
    }
  };
  node.attributes = prepare(std::move(predictor));
}

}  // namespace

constexpr auto linear_model_table = std::to_array<Operator>({
    // `multi_class` tells how the model was trained, which changes nothing here.
    predictor_operator(
        "ai.onnx.ml.LinearClassifier", 2,
        "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform",
        import_classifier),
    predictor_operator("ai.onnx.ml.LinearRegressor", 1,
                       "coefficients intercepts post_transform targets", import_regressor),
});
extern constexpr OperatorTable linear_model_operators = linear_model_table;

}  // namespace tenon
