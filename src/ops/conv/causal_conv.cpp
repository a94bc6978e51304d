// CausalConvWithState: a depthwise convolution over time, which carries its history from one call
// to the next.

#include "base/text/text.h"
#include "ops/framework/expectations.h"
#include "ops/framework/view_types.h"
#include "ops/linalg/epilogue.h"

namespace tenon {
namespace {

enum Input : std::uint8_t { samples, weight, bias, past_state };

Epilogue activation_of(const Attributes& attributes) {
  const std::string name = attributes.text("activation", "none");
  if (name != "none" && name != "silu" && name != "swish") {
    reject("activation is {}; it must be none, silu or swish", in_quotes(name));
  }
  return name == "none" ? Epilogue() : Epilogue{.function = Opcode::silu};
}

Dim history_length(const Inference& inference) {
  return (inference.shape(weight)[2] - 1) * positive_attribute(inference.attributes, "dilation", 1);
}

void causal_shape(Inference& inference) {
  activation_of(inference.attributes);
  expect_rank(inference, samples, "the input", 3);
  const Dims& shape = inference.shape(samples);
  expect_shape(inference, weight, "the weight", {shape[1], 1, any_size()});
  expect_shape(inference, bias, "the bias", {shape[1]});
  if (inference.shape(weight)[2] == 0) {
    reject("its kernel is empty");
  }
  const Dims state = {shape[0], shape[1], history_length(inference)};
  expect_shape(inference, past_state, "past_state", state);
  inference.set_shape(shape);
  inference.set_shape(state, 1);
}

void lower_causal(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View input = lowering.input(samples);
  const int64_t channels = input.shape[1];
  const int64_t length = input.shape[2];
  const int64_t history = history_length(lowering.facts).value();
  const View past =
      lowering.facts.has(past_state)
          ? lowering.input(past_state)
          : uniform_view(recorder, input.type, {input.shape[0], channels, history}, 0);
  if (length == 0) {
    lowering.results = {input, past};
    return;
  }
  // Channels-last is what the convolution reads.
  const View joined = recorder.allocate(
      input.type, {input.shape[0], channels, checked_add(history, length)}, channels_last_order(3));
  recorder.copy(past, slice(joined, 2, 0, history));
  recorder.copy(input, slice(joined, 2, history, length));

  const auto wide = [&](const View& view) {
    return cast_view(recorder, view, working_type(input.type));
  };
  Attributes attributes = {{"group", channels},
                           {"dilations", Integers{lowering.attributes().integer("dilation", 1)}}};
  attributes.set(epilogue_attribute, std::any(activation_of(lowering.attributes())));
  const View result = lowering.call(
      "Conv", {wide(joined), wide(lowering.input(weight)), wide(lowering.input(bias))}, attributes);
  lowering.results = {cast_view(recorder, result, input.type), slice(joined, 2, length, history)};
}

}  // namespace

constexpr auto causal_conv_table = std::to_array<Operator>({
    {.name = "CausalConvWithState",
     .min_inputs = 2,
     .max_inputs = 4,
     .max_outputs = 2,
     .attributes = "activation dilation",
     .accepts = Accepts::floats,
     .traits = {.role = Role::arithmetic},
     .type = common_type,
     .shape = causal_shape,
     .lower = lower_causal},
});
extern constexpr OperatorTable causal_conv_operators = causal_conv_table;

}  // namespace tenon
