// NonMaxSuppression.

#include <cmath>

#include "base/threads/thread_pool.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

ElementType suppression_type(const Inference& inference) {
  for (size_t input = 0; input < inference.inputs.size(); ++input) {
    if (inference.has(input)) {
      require_one_type(input == 2 ? ElementType::int64 : ElementType::float32,
                       inference.input(input).type);
    }
  }
  const int64_t format = inference.attributes.integer("center_point_box", 0);
  if (format != 0 && format != 1) {
    reject("center_point_box is {}; it must be 0 or 1", format);
  }
  return ElementType::int64;
}

void suppression_shape(Inference& inference) {
  const Dims& scores = inference.shape(1);
  if (scores.size() != 3) {
    reject("its scores must be [batch, classes, boxes], and are {}",
           inference.input(1).description());
  }
  expect_shape(inference, 0, "boxes", {scores[0], scores[2], 4});
  inference.set_shape({Dim::unknown_size(), 3});
}

constexpr size_t most_input = 2;
constexpr size_t overlap_input = 3;
constexpr size_t score_input = 4;

/// `tensor_of` gives null for an input that is left out.
Suppress rules_of(const Attributes& attributes, int64_t count,
                  FunctionRef<const Tensor*(size_t)> tensor_of) {
  const auto number = [&](size_t input) -> std::optional<float> {
    const Tensor* tensor = tensor_of(input);
    if (tensor == nullptr || tensor->size() == 0) {
      return std::nullopt;
    }
    if (tensor->size() > 1) {
      reject("input {} must be one number, and is {}", input, tensor->description());
    }
    return static_cast<float>(elements_of<double>(*tensor)[0]);
  };
  const int64_t most = number(most_input) ? elements_of<int64_t>(*tensor_of(most_input))[0] : 0;
  const Suppress rules{attributes.flag("center_point_box"), std::clamp<int64_t>(most, 0, count),
                       number(overlap_input).value_or(0), number(score_input)};
  if (std::isnan(rules.overlap) || rules.overlap < 0 || rules.overlap > 1) {
    reject("iou_threshold is {}; it must be from 0 to 1", rules.overlap);
  }
  return rules;
}

void compute_suppression(Computation& computation) {
  const Tensor& scores = computation.tensor(1);
  const int64_t classes = scores.shape()[1];
  const int64_t count = scores.shape()[2];
  const Suppress rules = rules_of(computation.attributes(), count, [&](size_t input) {
    return computation.has(input) ? &computation.tensor(input) : nullptr;
  });
  const float* boxes = computation.tensor(0).values<float>().data();
  CountedVector<CountedVector<int64_t>> selected(count == 0 ? 0 : scores.size() / count);
  parallel_for(computation.threads, std::ssize(selected), [&](int64_t list, int) {
    selected[list] = select_boxes(rules, boxes + list / classes * count * 4,
                                  scores.values<float>().subspan(list * count, count));
  });
  CountedVector<int64_t> triples;
  for (int64_t list = 0; list < std::ssize(selected); ++list) {
    for (const int64_t box : selected[list]) {
      triples.insert(triples.end(), {list / classes, list % classes, box});
    }
  }
  computation.results = {make_tensor(ElementType::int64, {std::ssize(triples) / 3, 3}, triples)};
}

/// The outputs of KeptBoxes are those of Suppress, and the order that it took.
void kept_types(Inference& inference) {
  inference.set_type(ElementType::boolean, 0);
  inference.set_type(ElementType::int64, 1);
}

void kept_shape(Inference& inference) {
  suppression_shape(inference);
  inference.set_shape(inference.shape(1), 0);
  inference.set_shape(inference.shape(1), 1);
}

void lower_kept_boxes(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View scores = recorder.dense(lowering.input(1));
  const int64_t count = scores.shape[2];
  const Suppress rules = rules_of(lowering.attributes(), count, [&](size_t input) {
    return lowering.facts.has(input) ? &lowering.facts.input(input).constant.value() : nullptr;
  });
  const View order = recorder.dense(
      emit_along_axis(recorder, Sort{.descending = true}, scores, 2, ElementType::int64, count));
  const View kept = recorder.allocate(ElementType::boolean, scores.shape);
  recorder.emit(rules, {recorder.dense(lowering.input(0)), scores, order}, kept);
  lowering.results = {kept, order};
}

void suppress_on_device(Import& node) {
  Builder& builder = node.builder;
  const std::vector<Value*> lists =
      builder.add_node(*find_operator("KeptBoxes"), node.inputs, node.attributes, 2).outputs;
  Value* ranks = builder.add("Transpose", {builder.add("NonZero", {lists[0]})});
  Value* boxes = builder.reshape(builder.add("GatherND", {lists[1], ranks}), {-1, 1});
  node.results = {
      builder.add("Concat", {builder.slice(ranks, 1, 0, 2), boxes}, {{"axis", int64_t{1}}})};
}

}  // namespace

constexpr auto non_max_suppression_table = std::to_array<Operator>({
    {.name = "NonMaxSuppression",
     .min_inputs = 2,
     .max_inputs = 5,
     .attributes = "center_point_box",
     .traits = {.ranks = true, .host_reason = shape_from_data},
     .type = suppression_type,
     .shape = suppression_shape,
     .compute = compute_suppression,
     .on_device = suppress_on_device},
    {.name = "KeptBoxes",
     .shape_inputs = 1U << most_input | 1U << overlap_input | 1U << score_input,
     .internal = true,
     .traits = {.ranks = true},
     .types = kept_types,
     .shape = kept_shape,
     .lower = lower_kept_boxes},
});
extern constexpr OperatorTable non_max_suppression_operators = non_max_suppression_table;

}  // namespace tenon
