// com.microsoft.Attention: one projection, which expands into a MatMul, and then SelfAttention.

#include <cmath>

#include "ops/attention/heads.h"
#include "ops/framework/builder.h"
#include "ops/framework/expectations.h"
#include "ops/microsoft/padded_attention.h"

namespace tenon {
namespace {

/// The first is [batch, tokens, the queries, keys and values side by side].
enum Input : std::uint8_t { projected, mask_index, past, attention_bias, past_sequence_length };

void import_attention(Import& node) {
  Value* cache = node.input(4);
  const bool shares = node.attributes.flag("past_present_share_buffer") && cache != nullptr;
  Value* length = shares ? node.input(6) : nullptr;
  if (shares && length == nullptr) {
    reject("past_present_share_buffer needs past_sequence_length");
  }
  Value* matmul = node.builder.add("MatMul", {node.inputs[0], node.inputs[1]});
  Value* sums = add_if_present(node.builder, matmul, node.input(2));
  drop_unread_outputs(node);
  node.results =
      delegate(node, "SelfAttention", {sums, node.input(3), cache, node.input(5), length},
               node.attributes, node.output_count);
}

ElementType self_attention_type(const Inference& inference) {
  expect_one_type(inference, {projected, past, attention_bias});
  expect_indices(inference, mask_index, "mask_index");
  return inference.input(projected).type;
}

/// Of the queries, the keys and the values.
Dims widths_of(const Inference& inference) {
  const Dim& whole = inference.shape(projected)[2];
  const Integers stated = inference.attributes.integers("qkv_hidden_sizes");
  const Dims widths =
      stated.empty() ? Dims(3, floor_div(whole, 3)) : Dims(stated.begin(), stated.end());
  if (widths.size() != 3 || std::ranges::any_of(stated, [](int64_t width) { return width < 1; }) ||
      widths[0] != widths[1] || known_to_differ(widths[0] + widths[1] + widths[2], whole)) {
    reject("cannot cut {} columns into queries, keys and values of {}", whole.to_string(),
           to_string(widths));
  }
  return widths;
}

Dim past_tokens(const Inference& inference) {
  if (!inference.has(past)) {
    return 0;
  }
  return past_length(inference, past_sequence_length, inference.shape(past)[3],
                     inference.shape(projected)[1]);
}

void self_attention_shape(Inference& inference) {
  expect_rank(inference, projected, "the projected input", 3);
  const int64_t heads = positive_attribute(inference.attributes, "num_heads");
  const Dims widths = widths_of(inference);
  const Dim& batch = inference.shape(projected)[0];
  const Dim& tokens = inference.shape(projected)[1];
  const Dim head_size = head_size_of(widths[0], heads);
  const bool has_cache = inference.has(past) || inference.outputs.size() > 1;
  if (known_to_differ(head_size, head_size_of(widths[2], heads)) && has_cache) {
    reject("with a past or a present, its keys and values must be equally wide");
  }
  expect_shape(inference, past, "the past", {2, batch, heads, any_size(), head_size});
  const Dim keys = past_tokens(inference) + tokens;
  check_padding_and_bias(inference, mask_index, attention_bias, {batch, heads, tokens, keys});
  inference.set_shape({batch, tokens, widths[2]});
  inference.set_shape(inference.has(past_sequence_length) ? inference.shape(past)
                                                          : Dims{2, batch, heads, keys, head_size},
                      1);
}

/// Pair i of n turns by position / 10000^(i / n).
void apply_rope_by_position(const Lowering& lowering, PaddedAttention& inputs) {
  const int64_t head_size = inputs.query.shape[3];
  const int64_t asked = lowering.attributes().integer("rotary_embedding_dim", 0);
  const int64_t turned = asked == 0 ? head_size : asked;
  if (turned < 0 || turned > head_size || turned % 2 != 0) {
    reject("cannot turn {} elements of a head of {} in pairs", turned, head_size);
  }
  const int64_t tokens = inputs.query.shape[2];
  const int64_t used = past_tokens(lowering.facts).value();
  const int64_t pairs = turned / 2;
  CountedVector<double> cosines;
  CountedVector<double> sines;
  InterruptionPoll poll;
  for (int64_t position = used; position < used + tokens; ++position) {
    poll.count(pairs);
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const double exponent = static_cast<double>(pair) / static_cast<double>(pairs);
      const double angle = static_cast<double>(position) / std::pow(10000.0, exponent);
      cosines.push_back(std::cos(angle));
      sines.push_back(std::sin(angle));
    }
  }
  Recorder& recorder = lowering.recorder;
  const ElementType type = inputs.query.type;
  const View cosine_table = recorder.constant(make_tensor(type, {1, tokens, pairs}, cosines));
  const View sine_table = recorder.constant(make_tensor(type, {1, tokens, pairs}, sines));
  inputs.query = apply_rope(recorder, inputs.query, cosine_table, sine_table, false);
  inputs.key = apply_rope(recorder, inputs.key, cosine_table, sine_table, false);
}

/// Returns the present, and points the keys and values into it.
View join_past(const Lowering& lowering, PaddedAttention& inputs) {
  Recorder& recorder = lowering.recorder;
  const View before = lowering.input(past);
  const int64_t used = past_tokens(lowering.facts).value();
  const int64_t keys = used + inputs.key.shape[2];
  Shape shape = inputs.key.shape;
  shape[2] = lowering.facts.has(past_sequence_length) ? before.shape[3] : keys;
  shape.insert(shape.begin(), 2);
  View present = recorder.allocate(inputs.key.type, shape);
  for (const auto& [index, fresh] : {std::pair(0, &inputs.key), std::pair(1, &inputs.value)}) {
    const View cache = pick(present, 0, index);
    store_tokens(recorder, pick(before, 0, index), *fresh, used, cache);
    *fresh = slice(cache, 2, 0, keys);
  }
  return present;
}

void lower_self_attention(Lowering& lowering) {
  const Integers widths = as_constants(widths_of(lowering.facts)).value();
  const auto part = [&](int64_t index) {
    const View columns = slice(lowering.input(projected), 2, index * widths[0], widths[index]);
    return split_heads(lowering.recorder, columns, lowering.attributes().integer("num_heads", 1));
  };
  PaddedAttention inputs{part(0),
                         part(1),
                         part(2),
                         lowering.input(mask_index),
                         lowering.input(attention_bias),
                         past_tokens(lowering.facts).value()};
  if (lowering.attributes().flag("do_rotary")) {
    apply_rope_by_position(lowering, inputs);
  }
  const bool has_cache = lowering.facts.has(past) || lowering.facts.outputs.size() > 1;
  const View present = has_cache ? join_past(lowering, inputs) : View();
  lowering.results = {attend_padded(lowering, inputs), present};
}

}  // namespace

constexpr auto self_attention_table = std::to_array<Operator>({
    {.name = "com.microsoft.Attention",
     .min_inputs = 2,
     .max_inputs = 7,
     .max_outputs = 2,
     .attributes = "num_heads scale unidirectional mask_filter_value qkv_hidden_sizes do_rotary "
                   "rotary_embedding_dim past_present_share_buffer",
     .import = import_attention},
    {.name = "SelfAttention",
     .accepts = Accepts::floats,
     .shape_inputs = 1 << past_sequence_length,
     .internal = true,
     .traits = {.role = Role::gemm, .mask_inputs = InputSet::only(3)},
     .type = self_attention_type,
     .shape = self_attention_shape,
     .lower = lower_self_attention},
});
extern constexpr OperatorTable self_attention_operators = self_attention_table;

}  // namespace tenon
