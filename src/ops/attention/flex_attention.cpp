// ai.onnx.preview.FlexAttention. Without a graph that changes its scores or weights it is
// Attention. With one it is HeadScores, Softmax and WeighValues, with the graphs' nodes between
// them.

#include "ops/attention/heads.h"
#include "ops/attention/scores.h"
#include "ops/framework/expectations.h"
#include "ops/framework/subgraph.h"
#include "ops/framework/view_types.h"

namespace tenon {
namespace {

enum Input : std::uint8_t { query, key, value, weights };

Value* modify(Import& node, std::string_view attribute, Value* scores) {
  if (!node.attributes.has(attribute)) {
    return scores;
  }
  const std::vector<Value*> results = inline_graph(node, attribute, {scores});
  if (results.size() != 1 || results[0]->fact.type != scores->fact.type) {
    reject("{} must have one output, of type {}", attribute, name_of(scores->fact.type));
  }
  return results[0];
}

void import_flex(Import& node) {
  Builder& builder = node.builder;
  Attributes attributes = node.attributes;
  attributes.erase("score_mod");
  attributes.erase("prob_mod");
  if (!node.attributes.has("score_mod") && !node.attributes.has("prob_mod")) {
    node.results = {builder.add("Attention", node.inputs, attributes)};
    return;
  }
  const auto wide = static_cast<int64_t>(working_type(node.inputs[query]->fact.type));
  const ElementType precision =
      element_type_from_onnx(attributes.integer("softmax_precision", wide));
  Value* scores = builder.cast(builder.add("HeadScores", node.inputs, attributes), precision);
  Value* normalized = builder.add("Softmax", {modify(node, "score_mod", scores)});
  std::vector<Value*> inputs = node.inputs;
  inputs.push_back(modify(node, "prob_mod", normalized));
  node.results = {builder.add("WeighValues", inputs)};
}

Dims scores_shape(const Inference& inference) {
  expect_rank(inference, query, "the query", 4);
  expect_rank(inference, key, "the key", 4);
  expect_rank(inference, value, "the value", 4);
  Dims shape = inference.shape(query);
  check_heads(shape, inference.shape(key), inference.shape(value));
  shape[3] = inference.shape(key)[2];
  return shape;
}

void lower_scores(Lowering& lowering) {
  const View queries = lowering.input(query);
  const float scale = lowering.attributes().real("scale", default_scale(queries.shape[3]));
  lowering.results = {scaled_scores(lowering, queries, lowering.input(key), scale)};
}

void weighed_shape(Inference& inference) {
  Dims shape = scores_shape(inference);
  expect_shape(inference, weights, "what score_mod and prob_mod give", shape);
  shape[3] = inference.shape(value)[3];
  inference.set_shape(std::move(shape));
}

void lower_weighed(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const ElementType type = working_type(lowering.output_type());
  const View sums = multiply_heads(lowering, cast_view(recorder, lowering.input(weights), type),
                                   cast_view(recorder, lowering.input(value), type));
  lowering.results = {cast_view(recorder, sums, lowering.output_type())};
}

}  // namespace

constexpr auto flex_attention_table = std::to_array<Operator>({
    {.name = "ai.onnx.preview.FlexAttention",
     .min_inputs = 3,
     .max_inputs = 3,
     .attributes = "scale softmax_precision score_mod prob_mod",
     .import = import_flex},
    {.name = "HeadScores",
     .accepts = Accepts::floats,
     .internal = true,
     .type = [](const Inference& inference) { return working_type(common_type(inference)); },
     .shape = [](Inference& inference) { inference.set_shape(scores_shape(inference)); },
     .lower = lower_scores},
    {.name = "WeighValues", .internal = true, .shape = weighed_shape, .lower = lower_weighed},
});
extern constexpr OperatorTable flex_attention_operators = flex_attention_table;

}  // namespace tenon
