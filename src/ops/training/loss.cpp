// The losses of a classifier.

#include "ops/training/loss.h"

#include "base/numeric/elements.h"
#include "base/text/text.h"
#include "ops/autodiff/backward.h"
#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"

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

void likelihood_gradient(Backward& backward) {
  Builder& builder = backward.builder;
  backward.differentiate_as([&](const std::vector<Value*>& inputs) {
    return expand_likelihood(builder, inputs, backward.attributes(), [&](Value* classes) {
      Value* axis = builder.integers({1});
      Value* places = builder.add("Unsqueeze", {classes, axis});
      return builder.add(
          "Squeeze",
          {builder.add("GatherElements", {inputs[0], places}, {{"axis", int64_t{1}}}), axis});
    });
  });
}

void pick_types(Inference& inference) {
  inference.set_type(working_type(inference.input(0).type));
  inference.set_type(working_type(inference.input(0).type), 1);
}

void pick_shape(Inference& inference) {
  if (known_to_differ(inference.shape(0)[0], inference.shape(1)[0])) {
    reject("scores of shape {} need a target for each row, not {}", to_string(inference.shape(0)),
           to_string(inference.shape(1)));
  }
  inference.set_shape(inference.shape(1));
  inference.set_shape(inference.shape(1), 1);
}

int64_t class_count(const Lowering& lowering) {
  return lowering.facts.shape(0)[1].value() -
         lowering.attributes().integer(spare_columns_attribute, 0);
}

View scores_of(const Lowering& lowering) {
  return slice(lowering.recorder.dense(lowering.input(0)), 1, 0, class_count(lowering));
}

void lower_pick(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View scores = scores_of(lowering);
  const Shape rows = lowering.output_shape();
  const View log_sums = recorder.allocate(lowering.output_type(), rows);
  recorder.emit(LogSumExp{}, {scores}, log_sums);
  const View places = recorder.reshape(lowering.input(1), {rows[0], 1});
  const View picked = lowering.call("GatherElements", {scores, places}, {{"axis", int64_t{1}}});
  const View result =
      recorder.map({recorder.reshape(picked, rows), log_sums},
                   [](std::span<const Term> x) { return to_working_type(x[0]) - x[1]; });
  lowering.results = {result, log_sums};
}

void pick_gradient(Backward& backward) {
  backward.results[0] =
      backward.add("PickLogSoftmaxGradient",
                   {backward.input(0), backward.node.outputs[1], backward.input(1),
                    backward.add("Neg", {backward.gradient()})},
                   backward.attributes());
}

void lower_pick_gradient(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const int64_t classes = class_count(lowering);
  const View count = recorder.constant(Tensor::from<int64_t>({}, {classes}));
  const View labels = recorder.map({lowering.input(2), count}, [](std::span<const Term> x) {
    const Term from_end = x[0] + x[1];
    return select(x[0] < 0, from_end, x[0]);
  });
  const View result = recorder.allocate(lowering.output_type(), lowering.output_shape());
  const View spare = slice(result, 1, classes, result.shape[1] - classes);
  recorder.copy(uniform_view(recorder, result.type, spare.shape, 0), spare);
  recorder.emit(CrossEntropyGradient{},
                {scores_of(lowering), recorder.dense(lowering.input(1)), labels,
                 recorder.dense(lowering.input(3))},
                slice(result, 1, 0, classes));
  lowering.results = {result};
}

}  // namespace

Value* expand_likelihood(Builder& builder, const std::vector<Value*>& inputs,
                         const Attributes& attributes, FunctionRef<Value*(Value*)> pick) {
  Value* classes = builder.cast(inputs[1], ElementType::int64);
  Value* is_ignored = nullptr;
  if (attributes.has("ignore_index")) {
    const int64_t ignored = attributes.required<int64_t>("ignore_index");
    is_ignored =
        builder.add("Equal", {classes, builder.constant(Tensor::from<int64_t>({}, {ignored}))});
  }
  const auto unless_ignored = [&](Value* value) {
    return is_ignored == nullptr
               ? value
               : builder.add("Where", {is_ignored, builder.scalar(value->fact.type, 0), value});
  };
  classes = unless_ignored(classes);
  Value* picked = pick(classes);
  const ElementType type = picked->fact.type;
  Value* weights = inputs.size() > 2 && inputs[2] != nullptr
                       ? builder.cast(builder.add("Gather", {inputs[2], classes}), type)
                       : expand_like(builder, builder.scalar(type, 1), classes);
  Value* losses = unless_ignored(builder.add("Neg", {builder.add("Mul", {picked, weights})}));
  const auto total = [&](Value* value) {
    return builder.add("ReduceSum", {value}, {{"keepdims", int64_t{0}}});
  };
  const std::string reduction = reduction_of(attributes);
  if (reduction == "mean") {
    return builder.add("Div", {total(losses), total(unless_ignored(weights))});
  }
  return reduction == "sum" ? total(losses) : losses;
}

constexpr auto loss_table = std::to_array<Operator>({
    {.name = "NegativeLogLikelihoodLoss",
     .min_inputs = 2,
     .max_inputs = 3,
     .attributes = "ignore_index reduction",
     .accepts = Accepts::floats,
     .import = import_likelihood,
     .shape = likelihood_shape,
     .lower = lower_likelihood,
     .gradient = likelihood_gradient},
    {.name = "SoftmaxCrossEntropyLoss",
     .min_inputs = 2,
     .max_inputs = 3,
     .max_outputs = 2,
     .attributes = "ignore_index reduction",
     .import = import_cross_entropy},
    {.name = pick_log_softmax_operator,
     .internal = true,
     .types = pick_types,
     .shape = pick_shape,
     .lower = lower_pick,
     .gradient = pick_gradient},
    {.name = "PickLogSoftmaxGradient",
     .internal = true,
     .shape = same_shape,
     .lower = lower_pick_gradient},
});
extern constexpr OperatorTable loss_operators = loss_table;

}  // namespace tenon
