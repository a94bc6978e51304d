#include "ops/ml/core/predictor.h"

#include "base/elements.h"
#include "base/shape.h"
#include "base/thread_pool.h"
#include "ops/core/attribute_lists.h"
#include "ops/core/computation.h"
#include "ops/core/lookup.h"

namespace tenon {
namespace {

/// A block's features and scores should stay in the cache while a model goes over them.
constexpr int64_t block_elements = 1 << 14;
constexpr int64_t max_block_rows = 256;

size_t scores_output(const Predictor& predictor) {
  return predictor.labels ? 1 : 0;
}

}  // namespace

Tensor labels_attribute(const Attributes& attributes, std::string_view integers_name) {
  Tensor labels =
      list_attribute(attributes, given_list(attributes, {integers_name, "classlabels_strings"}));
  if (labels.size() == 0) {
    reject("it has no class labels");
  }
  return labels;
}

int64_t top_class(std::span<const double> scores) {
  const auto rounded = [](double score) { return static_cast<float>(score); };
  return std::ranges::max_element(scores, {}, rounded) - scores.begin();
}

void spread_margin(std::span<double> scores) {
  scores[1] = scores[0];
  scores[0] = -scores[0];
}

double dot(std::span<const double> values, const double* weights) {
  // Separate sums need not wait for each other.
  std::array<double, 4> sums{};
  size_t index = 0;
  for (; index + 4 <= values.size(); index += 4) {
    sums[0] += values[index] * weights[index];
    sums[1] += values[index + 1] * weights[index + 1];
    sums[2] += values[index + 2] * weights[index + 2];
    sums[3] += values[index + 3] * weights[index + 3];
  }
  for (; index < values.size(); ++index) {
    sums[0] += values[index] * weights[index];
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

void predictor_types(Inference& inference) {
  const auto& predictor = prepared<Predictor>(inference.attributes);
  if (predictor.labels) {
    inference.set_type(predictor.labels->type());
  }
  inference.set_type(predictor.score_type, scores_output(predictor));
}

void predictor_shape(Inference& inference) {
  const auto& predictor = prepared<Predictor>(inference.attributes);
  const Dims& input = inference.shape(0);
  if (input.size() != 1 && input.size() != 2) {
    reject("it takes [rows,features] or [features], not {}", inference.input(0).description());
  }
  if (input.back().is_constant()) {
    const int64_t spare = input.back().value() - predictor.feature_count;
    if (spare < 0 || (spare > 0 && !predictor.ignores_other_features)) {
      reject("it needs {}{} features in each row, and its input is {}",
             predictor.ignores_other_features ? "at least " : "", predictor.feature_count,
             inference.input(0).description());
    }
  }
  const Dim rows = input.size() == 2 ? input[0] : 1;
  if (predictor.labels) {
    inference.set_shape({rows});
  }
  inference.set_shape({rows, predictor.score_count}, scores_output(predictor));
}

void compute_predictor(Computation& computation) {
  const auto& predictor = prepared<Predictor>(computation.attributes());
  const Tensor& input = computation.tensor(0);
  const int64_t rows = computation.output_shape()[0];
  const int64_t columns = input.shape().back();
  const int64_t width = predictor.score_count;
  Tensor output(predictor.score_type, {rows, width});
  Integers classes(rows);

  const int64_t step = std::clamp<int64_t>(block_elements / (columns + width), 1, max_block_rows);
  parallel_for(computation.threads, ceil_div(rows, step), [&](int64_t task, int /*slot*/) {
    const int64_t first = task * step;
    const int64_t count = std::min(step, rows - first);
    std::vector<double> features(count * columns);
    std::vector<double> scores(count * width);
    load_elements(input.type(), input.data(), {first * columns, count * columns}, features.data());
    const RowBlock block{count, columns, width, features.data(), scores.data(), &classes[first]};
    predictor.predict(block);
    for (int64_t row = 0; row < count; ++row) {
      apply_transform(predictor.transform, block.scores(row));
    }
    store_elements(output.type(), output.data(), {first * width, count * width}, scores.data());
  });

  if (predictor.labels) {
    computation.results.emplace_back(pick(*predictor.labels, classes, {rows}));
  }
  computation.results.emplace_back(std::move(output));
}

}  // namespace tenon
