#include "ops/ml/predictor.h"

#include "base/numeric/elements.h"
#include "ops/framework/attribute_lists.h"
#include "ops/framework/computation.h"
#include "ops/framework/lookup.h"
#include "ops/framework/row_blocks.h"

namespace tenon {
namespace {

/// For the transform, the class and the store.
constexpr double cycles_per_score = 10;

size_t scores_output(const Predictor& predictor) {
  return predictor.labels ? 1 : 0;
}

/// Reads the features in place if it can, and sets the block's scores in `output`.
void predict_block(const Computation& computation, const Block& range, Tensor& output,
                   int64_t* classes) {
  const auto& predictor = prepared<Predictor>(computation.attributes());
  const Tensor& input = computation.tensor(0);
  const int64_t columns = input.shape().back();
  const int64_t width = predictor.score_count;
  const bool has_float32 = predictor.reads_float32 && input.type() == ElementType::float32;
  CountedVector<double> widened;
  const void* features =
      static_cast<const std::byte*>(input.data()) + range.first * columns * width_of(input.type());
  if (!has_float32 && input.type() != ElementType::float64) {
    widened.resize(range.count * columns);
    load_elements(input.type(), features, {.count = std::ssize(widened)}, widened.data());
    features = widened.data();
  }
  CountedVector<double> scores(range.count * width);
  predictor.predict({*computation.kernels, range.threads, range.count, columns, width, has_float32,
                     features, scores.data(), classes + range.first});
  apply_transform(*computation.kernels, predictor.transform, scores, width);
  store_elements(output.type(), output.data(), {range.first * width, std::ssize(scores)},
                 scores.data());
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
  // Written so that it needs no branch, which would be mispredicted.
  int64_t top = 0;
  auto highest = static_cast<float>(scores[0]);
  for (int64_t index = 1; index < std::ssize(scores); ++index) {
    const auto score = static_cast<float>(scores[index]);
    top += (index - top) * static_cast<int64_t>(highest < score);
    highest = std::max(highest, score);
  }
  return top;
}

void spread_margin(std::span<double> scores) {
  scores[1] = scores[0];
  scores[0] = -scores[0];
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
  Tensor output(predictor.score_type, computation.output_shape(scores_output(predictor)));
  const int64_t rows = output.shape()[0];
  CountedVector<int64_t> classes(rows);
  const double cycles =
      predictor.cycles_per_row + cycles_per_score * static_cast<double>(predictor.score_count);
  for_blocks(computation.threads, rows, predictor.block_rows, cycles, [&](const Block& range) {
    predict_block(computation, range, output, classes.data());
  });
  if (predictor.labels) {
    computation.results.emplace_back(pick(*predictor.labels, classes, {rows}));
  }
  computation.results.emplace_back(std::move(output));
}

}  // namespace tenon
