// RNN, GRU and LSTM. Each expands into three nodes: RecurrentWeights cuts the weights into plain
// matrices, and folds if they are constant; a MatMul projects the inputs of all steps at once; and
// Recurrence does what must go step by step.

#include <cctype>
#include <cmath>

#include "base/text/text.h"
#include "ops/autodiff/backward.h"
#include "ops/framework/expectations.h"
#include "ops/framework/view_types.h"
#include "ops/image/image_views.h"
#include "ops/linalg/matmul.h"
#include "ops/recurrent/recurrence_gradient.h"

namespace tenon {
namespace {

using Cell = Recurrence::Cell;
using Kind = GateFunction::Kind;

constexpr std::string_view cell_attribute = "cell";

struct NamedFunction {
  std::string_view name;
  /// With the defaults of its parameters.
  GateFunction function;
  int parameters = 0;
};

constexpr auto named_functions = std::to_array<NamedFunction>({
    {"Sigmoid", {Kind::sigmoid}},
    {"Tanh", {Kind::tanh}},
    {"Relu", {Kind::relu}},
    {"Affine", {Kind::affine, 1, 0}, 2},
    {"LeakyRelu", {Kind::leaky_relu, 0.01F}, 1},
    {"ThresholdedRelu", {Kind::thresholded_relu, 1}, 1},
    {"ScaledTanh", {Kind::scaled_tanh, 1, 1}, 2},
    {"HardSigmoid", {Kind::hard_sigmoid, 0.2F, 0.5F}, 2},
    {"Elu", {Kind::elu, 1}, 1},
    {"Softsign", {Kind::softsign}},
    {"Softplus", {Kind::softplus}},
});

const NamedFunction& find_function(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const NamedFunction& known : named_functions) {
    if (std::ranges::equal(known.name, name, {}, lower, lower)) {
      return known;
    }
  }
  reject("it has no activation {}", in_quotes(name));
}

/// The alphas and betas go in order to the functions that take one.
std::vector<GateFunction> stated_functions(const Attributes& attributes) {
  const auto list = [&](std::string_view name) {
    auto values =
        attributes.has(name) ? attributes.required<std::vector<float>>(name) : std::vector<float>();
    std::ranges::reverse(values);
    return values;
  };
  std::array pending = {list("activation_alpha"), list("activation_beta")};
  std::vector<GateFunction> functions;
  for (const std::string& name : attributes.required<std::vector<std::string>>("activations")) {
    const NamedFunction& named = find_function(name);
    GateFunction& function = functions.emplace_back(named.function);
    for (int which = 0; which < named.parameters; ++which) {
      if (!pending[which].empty()) {
        (which == 0 ? function.alpha : function.beta) = pending[which].back();
        pending[which].pop_back();
      }
    }
  }
  return functions;
}

Recurrence recurrence_of(const Attributes& attributes) {
  Recurrence recurrence{.cell = static_cast<Cell>(attributes.required<int64_t>(cell_attribute)),
                        .clip = attributes.real("clip", Recurrence().clip),
                        .couples_gates = attributes.flag("input_forget"),
                        .linear_before_reset = attributes.flag("linear_before_reset")};
  if (std::isnan(recurrence.clip) || recurrence.clip < 0) {
    reject("clip is {}; it must not be negative", recurrence.clip);
  }
  const size_t way =
      image::choice_of(attributes, "direction", {"forward", "reverse", "bidirectional"});
  recurrence.directions.resize(way == 2 ? 2 : 1);
  recurrence.directions.back().reversed = way != 0;
  for (Recurrence::Direction& direction : recurrence.directions) {
    direction.functions[0].kind = recurrence.cell == Cell::plain ? Kind::tanh : Kind::sigmoid;
  }
  if (!attributes.has("activations")) {
    return recurrence;
  }
  // An RNN's default lists both directions, whether it has them or not.
  const std::vector<GateFunction> functions = stated_functions(attributes);
  const size_t each = static_cast<size_t>(recurrence.cell) + 1;
  const size_t needed = each * recurrence.directions.size();
  if (functions.size() != needed && (each != 1 || functions.size() != 2)) {
    reject("it lists {} activations, and needs {}", functions.size(), needed);
  }
  for (size_t index = 0; index < needed; ++index) {
    recurrence.directions[index / each].functions[index % each] = functions[index];
  }
  return recurrence;
}

/// RecurrentWeights' outputs. Each direction's two matrices follow, as among Recurrence's inputs.
constexpr size_t projection_output = 0;
constexpr size_t bias_output = 1;
constexpr size_t candidate_bias_output = 2;
constexpr size_t first_matrix_output = 3;

/// How many of the gates share the first matrix.
int64_t joint_gates(const Recurrence& recurrence) {
  return recurrence.cell == Cell::gru ? 2 : recurrence.gates();
}

void weights_shape(Inference& inference) {
  const Recurrence recurrence = recurrence_of(inference.attributes);
  if (inference.rank(0) != 3 || inference.rank(1) != 3) {
    reject("its weights must have 3 axes, and are {} and {}", inference.input(0).description(),
           inference.input(1).description());
  }
  const Dim directions = std::ssize(recurrence.directions);
  const Dim size = inference.attributes.has("hidden_size")
                       ? Dim(inference.attributes.required<int64_t>("hidden_size"))
                       : inference.shape(1)[2];
  const Dim rows = size * recurrence.gates();
  expect_shape(inference, 0, "input weights", {directions, rows, inference.shape(0)[2]});
  expect_shape(inference, 1, "recurrence weights", {directions, rows, size});
  expect_shape(inference, 2, "bias", {directions, rows * 2});
  const Dim joint_rows = size * joint_gates(recurrence);
  inference.set_shape({directions * rows, inference.shape(0)[2]}, projection_output);
  inference.set_shape({directions * rows}, bias_output);
  inference.set_shape({directions, rows - joint_rows}, candidate_bias_output);
  for (size_t output = first_matrix_output; output < inference.outputs.size(); output += 2) {
    inference.set_shape({joint_rows, size}, output);
    inference.set_shape({rows - joint_rows, size}, output + 1);
  }
}

void lower_weights(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View matrices = lowering.input(1);
  const int64_t directions = matrices.shape[0];
  const int64_t rows = matrices.shape[1];
  const int64_t joint = lowering.output_shape(first_matrix_output)[0];
  const View biases =
      lowering.facts.has(2)
          ? lowering.input(2)
          : broadcast_to(image::scalar(recorder, matrices.type, 0), {directions, 2 * rows});
  const View added =
      image::embed(recorder, slice(biases, 1, rows, joint), {directions, rows}, {0, 0});
  lowering.results = {lowering.input(0), lowering.call("Add", {slice(biases, 1, 0, rows), added}),
                      slice(biases, 1, rows + joint, rows - joint)};
  for (int64_t direction = 0; direction < directions; ++direction) {
    const View matrix = slice(matrices, 0, direction, 1);
    lowering.results.push_back(slice(matrix, 1, 0, joint));
    lowering.results.push_back(slice(matrix, 1, joint, rows - joint));
  }
  for (size_t output = 0; output < lowering.results.size(); ++output) {
    View& result = lowering.results[output];
    result = recorder.reshape(result, lowering.output_shape(output));
  }
}

/// It only cuts and adds, so each gradient goes back to where its part came from.
void weights_gradient(Backward& backward) {
  const Recurrence recurrence = recurrence_of(backward.attributes());
  const auto flat = [&](size_t output, int64_t rows) {
    Value* gradient = backward.gradients[output];
    gradient = gradient == nullptr ? backward.zeros_like(backward.node.outputs[output]) : gradient;
    return backward.add("Reshape", {gradient, backward.builder.integers({rows, -1})});
  };
  const auto joined = [&](std::vector<Value*> parts, size_t input) {
    return reshape_like(backward.builder,
                        backward.add("Concat", std::move(parts), {{"axis", int64_t{1}}}),
                        backward.input(input));
  };
  const bool is_gru = recurrence.cell == Cell::gru;
  const int64_t directions = std::ssize(recurrence.directions);
  backward.results[0] = joined({flat(projection_output, 1)}, 0);
  std::vector<Value*> matrices;
  for (size_t output = first_matrix_output; output < backward.gradients.size();
       output += is_gru ? 1 : 2) {
    matrices.push_back(flat(output, 1));
  }
  backward.results[1] = joined(matrices, 1);
  if (backward.wants(2)) {
    Value* biases = flat(bias_output, directions);
    std::vector<Value*> parts = {biases, biases};
    if (is_gru) {
      parts.push_back(flat(candidate_bias_output, directions));
      Value* joint =
          backward.add("Neg", {backward.add("Shape", {parts[2]}, {{"start", int64_t{1}}})});
      parts[1] = backward.add(
          "Slice", {biases, backward.builder.integers({0}), joint, backward.builder.integers({1})});
    }
    backward.results[2] = joined(parts, 2);
  }
}

bool is_batch_first(const Attributes& attributes) {
  const int64_t layout = attributes.integer("layout", 0);
  if (layout != 0 && layout != 1) {
    reject("layout is {}; it must be 0 or 1", layout);
  }
  return layout == 1;
}

void recurrence_shape(Inference& inference) {
  const Dims& projected = inference.shape(Recurrence::projected);
  if (projected.size() != 3) {
    reject("its input must have 3 axes, not {}", projected.size());
  }
  const bool batch_first = is_batch_first(inference.attributes);
  const Dim directions = std::ssize(recurrence_of(inference.attributes).directions);
  const Dim& batch = projected[batch_first ? 0 : 1];
  const Dim& size = inference.shape(Recurrence::gate_weights(0))[1];
  const Dims state = batch_first ? Dims{batch, directions, size} : Dims{directions, batch, size};
  expect_shape(inference, Recurrence::lengths, "sequence lengths", {batch});
  expect_shape(inference, Recurrence::initial_hidden, "initial hidden state", state);
  expect_shape(inference, Recurrence::initial_cell, "initial cell state", state);
  expect_shape(inference, Recurrence::peepholes, "peepholes", {directions, size * 3});
  inference.set_shape(batch_first ? Dims{batch, projected[1], directions, size}
                                  : Dims{projected[0], directions, batch, size});
  inference.set_shape(state, Recurrence::final_hidden);
  inference.set_shape(state, Recurrence::final_cell);
}

void lower_recurrence(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const Recurrence recurrence = recurrence_of(lowering.attributes());
  const bool batch_first = is_batch_first(lowering.attributes());
  const AxisOrder order = batch_first ? AxisOrder{1, 0, 2} : AxisOrder{0, 1, 2};
  std::vector<View> inputs(Recurrence::gate_weights(recurrence.directions.size()));
  for (size_t index = 0; index < inputs.size(); ++index) {
    const View input = lowering.input(index);
    const bool is_state = index == Recurrence::initial_hidden || index == Recurrence::initial_cell;
    inputs[index] = recorder.dense(is_state && input.is_present() ? permute(input, order) : input);
  }
  inputs[Recurrence::projected] = permute(inputs[Recurrence::projected], order);

  // A step's directions lie side by side in memory, which is how the next layer wants them.
  const ElementType type = lowering.output_type();
  const View all = recorder.allocate(type, lowering.output_shape(),
                                     batch_first ? AxisOrder{0, 1, 2, 3} : AxisOrder{0, 2, 1, 3});
  std::vector<View> outputs = {batch_first ? permute(all, {1, 2, 0, 3}) : all, {}, {}};
  lowering.results = {all};
  for (size_t index = 1; index < lowering.facts.outputs.size(); ++index) {
    lowering.results.push_back(recorder.allocate(type, lowering.output_shape(index), order));
    outputs[index] = permute(lowering.results.back(), order);
  }
  recorder.emit_many(recurrence, inputs, outputs);
}

/// RecurrenceGradient takes Recurrence's inputs for two directions, and then these. It has an
/// output for each of Recurrence's inputs.
constexpr size_t hidden_input = Recurrence::gate_weights(2);
constexpr size_t first_gradient_input = hidden_input + 1;

void recurrence_gradient(Backward& backward) {
  if (backward.input(Recurrence::lengths) != nullptr ||
      backward.input(Recurrence::peepholes) != nullptr) {
    lack_gradient("with sequence_lens or peepholes");
  }
  if (!has_usual_cell(recurrence_of(backward.attributes()))) {
    lack_gradient("with clip, input_forget or other activations, or without linear_before_reset");
  }
  std::vector<Value*> inputs = backward.node.inputs;
  inputs.resize(hidden_input);
  inputs.push_back(backward.node.outputs[Recurrence::all_hidden]);
  inputs.insert(inputs.end(), backward.gradients.begin(), backward.gradients.end());
  backward.results = backward.builder
                         .add_node(*find_operator("RecurrenceGradient"), inputs,
                                   backward.attributes(), backward.results.size())
                         .outputs;
}

void recurrence_gradient_shape(Inference& inference) {
  for (size_t index = 0; index < inference.outputs.size(); ++index) {
    inference.set_shape(inference.has(index) ? inference.shape(index) : Dims{0}, index);
  }
}

/// One direction's part of a view shaped like Recurrence's input `index`, with the steps first and
/// in that direction's order. `hidden_input` stands for all the hidden states.
View part_for(const Lowering& lowering, int64_t direction, View view, size_t index) {
  const Recurrence recurrence = recurrence_of(lowering.attributes());
  const bool batch_first = is_batch_first(lowering.attributes());
  const auto pick = [&](int64_t axis) {
    View part = slice(view, axis, direction, 1);
    part.shape.erase(part.shape.begin() + axis);
    part.strides.erase(part.strides.begin() + axis);
    return part;
  };
  if (index == Recurrence::projected) {
    const int64_t width = view.shape[2] / std::ssize(recurrence.directions);
    view = slice(view, 2, direction * width, width);
  } else if (index == hidden_input) {
    view = pick(batch_first ? 2 : 1);
  } else {
    return pick(batch_first && index != Recurrence::candidate_bias ? 1 : 0);
  }
  view = batch_first ? permute(view, {1, 0, 2}) : view;
  return recurrence.directions[direction].reversed
             ? slice(view, 0, view.shape[0] - 1, view.shape[0], -1)
             : view;
}

RecurrentSteps steps_of(const Lowering& lowering, int64_t direction) {
  const View hidden = part_for(lowering, direction, lowering.input(hidden_input), hidden_input);
  const auto part = [&](size_t input, size_t like) {
    if (lowering.facts.has(input)) {
      return part_for(lowering, direction, lowering.input(input), like);
    }
    return uniform_view(lowering.recorder, hidden.type,
                        {hidden.shape.begin() + (like == hidden_input ? 0 : 1), hidden.shape.end()},
                        0);
  };
  View weights = lowering.input(Recurrence::gate_weights(direction));
  if (const View more = lowering.input(Recurrence::candidate_weights(direction));
      more.is_present()) {
    weights = lowering.call("Concat", {weights, more}, {{"axis", int64_t{0}}});
  }
  constexpr size_t state = Recurrence::initial_hidden;
  return {part(Recurrence::projected, Recurrence::projected),
          hidden,
          part(first_gradient_input + Recurrence::all_hidden, hidden_input),
          weights,
          part(Recurrence::candidate_bias, Recurrence::candidate_bias),
          part(state, state),
          part(Recurrence::initial_cell, state),
          part(first_gradient_input + Recurrence::final_hidden, state),
          part(first_gradient_input + Recurrence::final_cell, state)};
}

void lower_recurrence_gradient(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const Recurrence recurrence = recurrence_of(lowering.attributes());
  if (lowering.input(hidden_input).size() == 0) {
    reject("it has no gradient for an empty input");
  }
  std::vector<View>& results = lowering.results;
  for (size_t index = 0; index < lowering.facts.outputs.size(); ++index) {
    results.push_back(recorder.allocate(lowering.output_type(), lowering.output_shape(index)));
  }
  for (int64_t direction = 0; direction < std::ssize(recurrence.directions); ++direction) {
    const RecurrentGradients found =
        differentiate_steps(lowering, recurrence, steps_of(lowering, direction));
    for (const auto& [index, gradient] :
         {std::pair(Recurrence::projected, found.projected),
          std::pair(Recurrence::initial_hidden, found.initial_hidden),
          std::pair(Recurrence::initial_cell, found.initial_cell),
          std::pair(Recurrence::candidate_bias, found.candidate_bias)}) {
      if (lowering.facts.has(index)) {
        recorder.copy(gradient, part_for(lowering, direction, results[index], index));
      }
    }
    const int64_t joint = results[Recurrence::gate_weights(direction)].shape[0];
    results[Recurrence::gate_weights(direction)] = slice(found.weights, 0, 0, joint);
    if (recurrence.cell == Cell::gru) {
      results[Recurrence::candidate_weights(direction)] = slice(found.weights, 0, joint, joint / 2);
    }
  }
}

WeightUse recurrence_weight_use(const Node& /*node*/, size_t input) {
  const bool is_matrix = input >= Recurrence::gate_weights(0);
  return {is_matrix ? WeightUse::Kind::transposed_right_matrix : WeightUse::Kind::plain};
}

template <Cell Which>
void import_layer(Import& node) {
  Builder& builder = node.builder;
  Attributes& attributes = node.attributes;
  attributes.set(cell_attribute, static_cast<int64_t>(Which));
  const size_t directions = recurrence_of(attributes).directions.size();
  const ElementType type = node.inputs[0]->fact.type;
  if (!is_float(type) || is_narrow(type)) {
    reject("it takes floats, not {}; add a Cast", name_of(type));
  }
  const auto input = [&](size_t index) -> Value* {
    if (node.input(index) == nullptr) {
      return nullptr;
    }
    require_one_type(type, node.inputs[index]->fact.type);
    return builder.cast(node.inputs[index], image::summing_type(type));
  };
  Value* lengths = node.input(4);
  if (lengths != nullptr) {
    require_one_type(ElementType::int32, lengths->fact.type);
  }
  const auto add = [&](std::string_view name, std::vector<Value*> inputs, size_t outputs) {
    return builder.add_node(*find_operator(name), std::move(inputs), attributes, outputs).outputs;
  };
  const std::vector<Value*> weights =
      add("RecurrentWeights", {input(1), input(2), input(3)}, first_matrix_output + 2 * directions);
  const auto if_gru = [&](size_t index) { return Which == Cell::gru ? weights[index] : nullptr; };
  Value* projected = builder.add("MatMul", {input(0), weights[projection_output]},
                                 {{std::string(transpose_right_attribute), int64_t{1}}});
  projected = builder.add("Add", {projected, weights[bias_output]});
  std::vector<Value*> inputs = {projected, lengths,  input(5),
                                input(6),  input(7), if_gru(candidate_bias_output)};
  for (size_t output = first_matrix_output; output < weights.size(); output += 2) {
    inputs.insert(inputs.end(), {weights[output], if_gru(output + 1)});
  }
  for (Value* result : add("Recurrence", inputs, Which == Cell::lstm ? 3 : 2)) {
    node.results.push_back(builder.cast(result, type));
  }
}

}  // namespace

constexpr auto recurrent_table = std::to_array<Operator>({
    {.name = "RNN",
     .min_inputs = 3,
     .max_inputs = 6,
     .max_outputs = 2,
     .attributes = "activation_alpha activation_beta activations clip direction hidden_size "
                   "layout output_sequence",
     .import = import_layer<Cell::plain>},
    {.name = "GRU",
     .min_inputs = 3,
     .max_inputs = 6,
     .max_outputs = 2,
     .attributes = "activation_alpha activation_beta activations clip direction hidden_size "
                   "layout output_sequence linear_before_reset",
     .import = import_layer<Cell::gru>},
    {.name = "LSTM",
     .min_inputs = 3,
     .max_inputs = 8,
     .max_outputs = 3,
     .attributes = "activation_alpha activation_beta activations clip direction hidden_size "
                   "layout output_sequence input_forget",
     .import = import_layer<Cell::lstm>},
    {.name = "RecurrentWeights",
     .internal = true,
     .shape = weights_shape,
     .lower = lower_weights,
     .gradient = weights_gradient},
    {.name = "Recurrence",
     .internal = true,
     .shape = recurrence_shape,
     .lower = lower_recurrence,
     .weight_use = recurrence_weight_use,
     .gradient = recurrence_gradient},
    {.name = "RecurrenceGradient",
     .internal = true,
     .shape = recurrence_gradient_shape,
     .lower = lower_recurrence_gradient},
});
extern constexpr OperatorTable recurrent_operators = recurrent_table;

}  // namespace tenon
