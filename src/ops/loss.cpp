// The losses of a classifier.

#include "base/elements.h"
#include "base/text.h"
#include "ops/core/builder.h"
#include "ops/core/lowering.h"

namespace tenon {
namespace {

std::string reduction_of(const Attributes& attributes) {
  std::string reduction = attributes.text("reduction", "mean");
  if (reduction != "none" && reduction != "sum" && reduction != "mean") {
    reject("reduction is {}; it must be none, sum or mean", in_quotes(reduction));
  }
  return reduction;
}

/// Builds the loss from log-probabilities. Halves go through float32.
Value* add_loss(Import& node, Value* log_probabilities) {
  Builder& builder = node.builder;
  const ElementType type = node.inputs[0]->fact.type;
  Value* weights = node.input(2);
  if (weights != nullptr) {
    require_one_type(type, weights->fact.type);
    weights = builder.cast(weights, log_probabilities->fact.type);
  }
  Value* loss = builder.add("NegativeLogLikelihoodLoss",
                            {log_probabilities, node.inputs[1], weights}, node.attributes);
  return builder.cast(loss, type);
}

Value* widened_scores(Import& node) {
  Value* scores = node.inputs[0];
  return is_half(scores->fact.type) ? node.builder.cast(scores, ElementType::float32) : scores;
}

void import_likelihood(Import& node) {
  node.results = {add_loss(node, widened_scores(node))};
}

void import_cross_entropy(Import& node) {
  Value* log_probabilities =
      node.builder.add("LogSoftmax", {widened_scores(node)}, {{"axis", int64_t{1}}});
  node.results = {add_loss(node, log_probabilities),
                  node.builder.cast(log_probabilities, node.inputs[0]->fact.type)};
}

void likelihood_shape(Inference& inference) {
  const Dims& scores = inference.shape(0);
  const Dims& targets = inference.shape(1);
  bool fits = is_integer(inference.input(1).type) && !targets.empty() &&
              scores.size() == targets.size() + 1;
  for (size_t axis = 0; fits && axis < targets.size(); ++axis) {
    fits = !known_to_differ(targets[axis], scores[axis == 0 ? 0 : axis + 1]);
  }
  if (!fits) {
    reject("scores of shape {} need integer targets of that shape without axis 1, not {}",
           to_string(scores), inference.input(1).description());
  }
  if (inference.has(2) &&
      (inference.rank(2) != 1 || known_to_differ(inference.shape(2)[0], scores[1]))) {
    reject("it needs a weight for each of {} classes, and has {}", scores[1].to_string(),
           to_string(inference.shape(2)));
  }
  inference.set_shape(reduction_of(inference.attributes) == "none" ? targets : Dims());
}

void lower_likelihood(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const Attributes& attributes = lowering.attributes();
  const View scores = lowering.input(0);
  Shape shape = scores.shape;
  shape[1] = 1;
  const View targets = recorder.reshape(lowering.input(1), shape);
  const View ignored_class =
      recorder.constant(Tensor::from<int64_t>({}, {attributes.integer("ignore_index", 0)}));
  const View ignored = recorder.map({targets, ignored_class}, [&](std::span<const Term> terms) {
    const Term matches = apply(Opcode::equal, cast(terms[0], ElementType::int64), terms[1]);
    return attributes.has("ignore_index") ? matches : matches.constant(0);
  });
  const auto unless_ignored = [&](const View& view) {
    return recorder.map({ignored, view}, [](std::span<const Term> terms) {
      return select(terms[0], terms[1].constant(0), terms[1]);
    });
  };

  const View classes = unless_ignored(targets);
  const View weights = lowering.facts.has(2)
                           ? lowering.call("Gather", {lowering.input(2), classes})
                           : recorder.constant(make_tensor<double>(scores.type, {}, {1}));
  const View picked = lowering.call("GatherElements", {scores, classes}, {{"axis", int64_t{1}}});
  View loss = unless_ignored(recorder.map({picked, weights}, [](std::span<const Term> terms) {
    return apply(Opcode::negate, terms[0] * terms[1]);
  }));
  const std::string reduction = reduction_of(attributes);
  if (reduction != "none") {
    loss = lowering.call("ReduceSum", {loss});
  }
  if (reduction == "mean") {
    loss = lowering.call("Div", {loss, lowering.call("ReduceSum", {unless_ignored(weights)})});
  }
  lowering.results = {recorder.reshape(loss, lowering.output_shape())};
}

constexpr auto operators = std::to_array<Operator>({
    {.name = "NegativeLogLikelihoodLoss",
     .min_inputs = 2,
     .max_inputs = 3,
     .attributes = "ignore_index reduction",
     .accepts = Accepts::floats,
     .import = import_likelihood,
     .shape = likelihood_shape,
     .lower = lower_likelihood},
    {.name = "SoftmaxCrossEntropyLoss",
     .min_inputs = 2,
     .max_inputs = 3,
     .max_outputs = 2,
     .attributes = "ignore_index reduction",
     .import = import_cross_entropy},
});

}  // namespace

std::span<const Operator> loss_operators() {
  return operators;
}

}  // namespace tenon
