// com.microsoft's CausalConvWithState, for padded and for ragged batches. Both rearrange their
// operands for the standard operator, and add what speculative decoding needs to roll back.

#include "ops/attention/heads.h"
#include "ops/framework/builder.h"
#include "ops/framework/expectations.h"
#include "ops/framework/view_types.h"
#include "ops/microsoft/ragged.h"
#include "ops/microsoft/speculation.h"

namespace tenon {
namespace {

enum Input : std::uint8_t { samples, weight, bias, past_state };

Dim receptive_history(const Inference& inference) {
  expect_shape(inference, weight, "the weight", {any_size(), 1, any_size()});
  return (inference.shape(weight)[2] - 1) * positive_attribute(inference.attributes, "dilation", 1);
}

Dim state_length(const Inference& inference) {
  const int64_t stated = inference.attributes.integer("state_length", 0);
  const Dim least = receptive_history(inference);
  if (stated != 0 && least.is_constant() && stated < least.value()) {
    reject("state_length is {}, and its kernel reaches back {}", stated, least.value());
  }
  return stated != 0 ? stated : least;
}

bool has_state_channels_last(const Attributes& attributes) {
  const int64_t stated = attributes.integer("state_channels_last", -1);
  return stated < 0 ? attributes.flag("channels_last") : stated != 0;
}

void padded_shape(Inference& inference) {
  const Attributes& attributes = inference.attributes;
  const bool is_last = attributes.flag("channels_last");
  if (attributes.integer("ndim", 1) != 1 || inference.rank(samples) < 3 ||
      (!is_last && inference.rank(samples) > 3)) {
    reject("it convolves along one axis, and its input is {}",
           inference.input(samples).description());
  }
  const Dim length = state_length(inference);
  const Dim& channels = inference.shape(weight)[0];
  Dims shape = inference.shape(samples);
  const Dim width = is_last ? product(std::span(shape).subspan(2)) : shape[1];
  const int64_t offset = attributes.integer("input_channel_offset", 0);
  const int64_t selected = attributes.integer("input_channels", 0);
  if (offset < 0 || known_to_differ(selected == 0 ? width - offset : selected, channels) ||
      (channels + offset - width - 1).is_nonnegative()) {
    reject("its weight has {} channels, which its input does not supply", channels.to_string());
  }
  if (shape.size() == 3) {
    shape[is_last ? 2 : 1] = channels;
  }
  Dims state = {shape[0], channels, length};
  if (has_state_channels_last(attributes)) {
    state = is_last ? shape : Dims{shape[0], length, channels};
    state[1] = length;
  }
  if (const int64_t window = speculation_depth(attributes, "state_window"); window > 0) {
    state.insert(state.begin(), window);
  }
  expect_shape(inference, past_state, "past_state", state);
  inference.set_shape(shape);
  inference.set_shape(state, 1);
  inference.set_shape({shape[0], speculation_depth(attributes, "state_update_capacity"), channels},
                      2);
}

/// From [batch, time, channels...] to [batch, channels, time].
View channels_first(Recorder& recorder, const View& view) {
  const int64_t channels = element_count(std::span(view.shape).subspan(2));
  return transpose_matrices(recorder.reshape(view, {view.shape[0], view.shape[1], channels}));
}

/// The state after each of the last `window` tokens, or zeros where there is no such token.
std::vector<View> last_states(const Lowering& lowering, const View& past, const View& input,
                              int64_t window) {
  const View joined = lowering.call("Concat", {past, input}, {{"axis", int64_t{2}}});
  std::vector<View> states;
  for (int64_t seen = input.shape[2] - window + 1; seen <= input.shape[2]; ++seen) {
    const bool exists = seen > 0 || seen == input.shape[2];
    states.push_back(exists ? slice(joined, 2, seen, past.shape[2])
                            : uniform_view(lowering.recorder, past.type, past.shape, 0));
  }
  return states;
}

void lower_padded(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const Attributes& attributes = lowering.attributes();
  const bool is_last = attributes.flag("channels_last");
  const bool is_state_last = has_state_channels_last(attributes);
  const int64_t window = attributes.integer("state_window", 0);
  const int64_t channels = lowering.facts.shape(weight)[0].value();
  const int64_t length = state_length(lowering.facts).value();
  const int64_t history = receptive_history(lowering.facts).value();
  View input =
      is_last ? channels_first(recorder, lowering.input(samples)) : lowering.input(samples);
  input = slice(input, 1, attributes.integer("input_channel_offset", 0), channels);
  View past =
      window > 0 ? pick(lowering.input(past_state), 0, window - 1) : lowering.input(past_state);
  if (!past.is_present()) {
    past = uniform_view(recorder, input.type, {input.shape[0], channels, length}, 0);
  } else if (is_state_last) {
    past = channels_first(recorder, past);
  }
  const std::vector<View> results =
      lowering.call_many("CausalConvWithState",
                         {input, lowering.input(weight), lowering.input(bias),
                          slice(past, 2, length - history, history)},
                         attributes, 2);
  lowering.results = {recorder.reshape(is_last ? transpose_matrices(results[0]) : results[0],
                                       lowering.output_shape())};
  if (lowering.facts.outputs.size() > 1) {
    const bool is_plain = window == 0 && length == history;
    const View states = join_batches(
        lowering, is_plain ? std::vector{results[1]}
                           : last_states(lowering, past, input, std::max<int64_t>(window, 1)));
    lowering.results.push_back(recorder.reshape(is_state_last ? transpose_matrices(states) : states,
                                                lowering.output_shape(1)));
  }
  if (lowering.facts.outputs.size() > 2) {
    lowering.results.push_back(
        first_tokens(lowering, transpose_matrices(input), lowering.output_shape(2)[1]));
  }
}

namespace ragged {

enum Input : std::uint8_t { offsets = 2, bias, initial_state, capture_count, kernel_delta };

void import_conv(Import& node) {
  if (node.input(kernel_delta) != nullptr) {
    fail(ErrorCode::not_implemented, "a kernel that changes from token to token is not supported");
  }
  node.required(initial_state);
  drop_unread_outputs(node);
}

ElementType conv_type(const Inference& inference) {
  expect_one_type(inference, {samples, weight, bias, initial_state});
  expect_indices(inference, capture_count, "capture_count");
  return inference.input(samples).type;
}

void conv_shape(Inference& inference) {
  expect_rank(inference, samples, "the input", 2);
  expect_rank(inference, offsets, "cumulative_sequence_length", 1);
  const Dim& channels = inference.shape(samples)[1];
  expect_shape(inference, initial_state, "initial_state",
               {inference.shape(offsets)[0] - 1, channels, receptive_history(inference)});
  const Dims& state = inference.shape(initial_state);
  expect_shape(inference, capture_count, "capture_count", {state[0]});
  inference.set_shape(inference.shape(samples));
  inference.set_shape(state, 1);
  inference.set_shape(
      {state[0], speculation_depth(inference.attributes, "state_update_capacity"), channels}, 2);
}

void lower_conv(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const View packed = lowering.input(samples);
  const int64_t capacity = lowering.attributes().integer("state_update_capacity", 0);
  const bool captures = lowering.facts.outputs.size() > 2;
  std::vector<View> outputs;
  std::vector<View> states;
  std::vector<View> updates;
  for (const SequenceBatch& batch : batches_of(lowering.integers(offsets), packed.shape[0])) {
    const View input = batch.tokens_of(recorder, packed);
    const std::vector<View> results =
        lowering.call_many("CausalConvWithState",
                           {transpose_matrices(input), lowering.input(weight), lowering.input(bias),
                            batch.rows_of(lowering.input(initial_state))},
                           lowering.attributes(), 2);
    outputs.push_back(pack_tokens(recorder, transpose_matrices(results[0])));
    states.push_back(results[1]);
    updates.push_back(captures ? first_tokens(lowering, input, capacity) : View());
  }
  lowering.results = {join_batches(lowering, outputs), join_batches(lowering, states)};
  if (captures) {
    const View all = join_batches(lowering, updates);
    lowering.results.push_back(lowering.facts.has(capture_count)
                                   ? only_captured(lowering, all, lowering.input(capture_count))
                                   : all);
  }
}

}  // namespace ragged
}  // namespace

constexpr auto stateful_conv_table = std::to_array<Operator>({
    {.name = "com.microsoft.CausalConvWithState",
     .min_inputs = 2,
     .max_inputs = 4,
     .max_outputs = 3,
     .attributes = "activation dilation ndim channels_last state_channels_last state_window "
                   "state_length state_update_capacity input_channels input_channel_offset",
     .accepts = Accepts::floats,
     .traits = {.role = Role::arithmetic},
     .import = drop_unread_outputs,
     .type = common_type,
     .shape = padded_shape,
     .lower = lower_padded},
    {.name = "com.microsoft.VarlenCausalConvWithState",
     .min_inputs = 3,
     .max_inputs = 8,
     .max_outputs = 3,
     .attributes = "activation dilation state_update_capacity delta_offset group_size",
     .accepts = Accepts::floats,
     .shape_inputs = 1U << ragged::offsets,
     .traits = {.role = Role::arithmetic},
     .import = ragged::import_conv,
     .type = ragged::conv_type,
     .shape = ragged::conv_shape,
     .lower = ragged::lower_conv},
});
extern constexpr OperatorTable stateful_conv_operators = stateful_conv_table;

}  // namespace tenon
