// The three tree operators. Each reads its attributes into a Forest.

#include "ops/framework/attribute_lists.h"
#include "ops/ml/trees/forest.h"
#include "ops/ml/trees/forest_reader.h"

namespace tenon {
namespace {

/// An integer attribute as an enumeration that ends with `last`.
template <typename Enumeration>
Enumeration numbered_choice(const Attributes& attributes, std::string_view name,
                            Enumeration fallback, Enumeration last) {
  const int64_t number = attributes.integer(name, static_cast<int64_t>(fallback));
  if (number < 0 || number > static_cast<int64_t>(last)) {
    reject("attribute \"{}\" is {}, and must be from 0 to {}", name, number,
           static_cast<int>(last));
  }
  return static_cast<Enumeration>(number);
}

Predictor predictor_for(const Import& node, Forest forest, int64_t targets, Transform transform) {
  if (targets < 1 || targets > std::numeric_limits<std::int32_t>::max()) {
    reject("it cannot have {} targets", targets);
  }
  if (forest.target_count() > targets) {
    reject("a leaf votes for output {}, and there are only {}", forest.target_count() - 1, targets);
  }
  if (forest.base_values.size() > 1) {
    require_length("base_values", std::ssize(forest.base_values), targets);
  }
  Predictor predictor{.feature_count = forest.feature_count(),
                      .ignores_other_features = true,
                      .score_count = targets,
                      .transform = transform};
  predict_with_forest(predictor, std::move(forest), node.input(0)->fact.type);
  return predictor;
}

Predictor regressor(const Import& node, Forest forest, Transform transform) {
  const int64_t targets = node.attributes.integer("n_targets", forest.target_count());
  return predictor_for(node, std::move(forest), targets, transform);
}

void import_ensemble(Import& node) {
  const Attributes& attributes = node.attributes;
  const ElementType type = node.input(0)->fact.type;
  if (!is_float(type)) {
    reject("it takes floats, not {}; add a Cast", name_of(type));
  }
  Forest forest = read_forest_by_position(attributes);
  forest.aggregate = numbered_choice(attributes, "aggregate_function", Forest::Aggregate::sum,
                                     Forest::Aggregate::maximum);
  const Transform transform =
      numbered_choice(attributes, "post_transform", Transform::none, Transform::probit);
  Predictor predictor = regressor(node, std::move(forest), transform);
  predictor.score_type = type;
  node.attributes = prepare(std::move(predictor));
}

void import_regressor(Import& node) {
  const Attributes& attributes = node.attributes;
  Forest forest = read_forest_by_id(attributes, "target_");
  forest.base_values = reals_attribute(attributes, "base_values");
  forest.aggregate = static_cast<Forest::Aggregate>(
      position_of_word("aggregate_function", attributes.text("aggregate_function", "SUM"),
                       {"AVERAGE", "SUM", "MIN", "MAX"}));
  node.attributes = prepare(regressor(node, std::move(forest), transform_attribute(attributes)));
}

/// Converters write a model of two classes with votes for the first alone, and mean by them a
/// score for the second.
enum class Votes : std::uint8_t { for_each_class, margin, probability };

Votes meaning_of_votes(const Forest& forest, int64_t classes, Transform transform) {
  if (classes != 2 || forest.target_count() != 1) {
    return Votes::for_each_class;
  }
  const auto is_negative = [](const Forest::Vote& vote) { return vote.weight < 0; };
  const bool is_probability =
      transform == Transform::probit ||
      (transform == Transform::none && std::ranges::none_of(forest.votes, is_negative));
  return is_probability ? Votes::probability : Votes::margin;
}

/// Completes one row's scores, and returns its class.
int64_t classify(Votes votes, std::span<double> scores) {
  if (votes == Votes::probability) {
    scores[1] = scores[0];
    scores[0] = 1 - scores[1];
    return top_class(std::array{0.5, scores[1]});
  }
  if (votes == Votes::margin) {
    spread_margin(scores);
  }
  return top_class(scores);
}

void import_classifier(Import& node) {
  const Attributes& attributes = node.attributes;
  Forest forest = read_forest_by_id(attributes, "class_");
  forest.base_values = reals_attribute(attributes, "base_values");
  const Tensor labels = labels_attribute(attributes, "classlabels_int64s");
  const Transform transform = transform_attribute(attributes);
  const Votes votes = meaning_of_votes(forest, labels.size(), transform);
  Predictor predictor = predictor_for(node, std::move(forest), labels.size(), transform);
  predictor.labels = labels;
  predictor.predict = [score = std::move(predictor.predict), votes](const RowBlock& block) {
    score(block);
    for (int64_t row = 0; row < block.rows; ++row) {
      block.classes[row] = classify(votes, block.scores(row));
    }
  };
  node.attributes = prepare(std::move(predictor));
}

}  // namespace

constexpr auto tree_ensemble_table = std::to_array<Operator>({
    predictor_operator("ai.onnx.ml.TreeEnsemble", 1,
                       "aggregate_function leaf_targetids leaf_weights membership_values n_targets "
                       "nodes_falseleafs nodes_falsenodeids nodes_featureids nodes_hitrates "
                       "nodes_missing_value_tracks_true nodes_modes nodes_splits nodes_trueleafs "
                       "nodes_truenodeids post_transform tree_roots",
                       import_ensemble),
    predictor_operator(
        "ai.onnx.ml.TreeEnsembleClassifier", 2,
        "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights "
        "class_weights_as_tensor classlabels_int64s classlabels_strings nodes_falsenodeids "
        "nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true "
        "nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values "
        "nodes_values_as_tensor post_transform",
        import_classifier),
    predictor_operator(
        "ai.onnx.ml.TreeEnsembleRegressor", 1,
        "aggregate_function base_values base_values_as_tensor n_targets nodes_falsenodeids "
        "nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true "
        "nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values "
        "nodes_values_as_tensor post_transform target_ids target_nodeids target_treeids "
        "target_weights target_weights_as_tensor",
        import_regressor),
});
extern constexpr OperatorTable tree_ensemble_operators = tree_ensemble_table;

}  // namespace tenon
