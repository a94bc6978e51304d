// com.microsoft.MultiHeadAttention.
//
// The queries, keys and values come apart, each with its heads side by side. Or the keys and values
// come as heads, from a cache, and have had their bias. Or they come packed in one input of five
// axes, [batch, tokens, heads, part, head size], with or without the queries.

#include "ops/attention/heads.h"
#include "ops/framework/builder.h"
#include "ops/framework/expectations.h"
#include "ops/framework/view_types.h"
#include "ops/microsoft/padded_attention.h"

namespace tenon {
namespace {

enum Input : std::uint8_t {
  query,
  key,
  value,
  bias,
  padding_mask,
  attention_bias,
  past_key,
  past_value,
  past_sequence_length,
  cache_indirection,
};
enum Output : std::uint8_t { result, present_key, present_value, scores_output };

void import_multi_head(Import& node) {
  const auto has = [&](Input input) { return node.input(input) != nullptr; };
  if (has(value) && !has(key)) {
    reject("it has a value but no key");
  }
  if (has(past_key) != has(past_value)) {
    reject("past_key and past_value must come together");
  }
  // Whisper's cross-attention is given both, although they describe only a past.
  if (!has(past_key)) {
    node.inputs.resize(std::min<size_t>(node.inputs.size(), past_key));
  }
  drop_unread_outputs(node);
}

ElementType multi_head_type(const Inference& inference) {
  expect_one_type(inference, {query, key, value, bias, attention_bias, past_key, past_value});
  expect_indices(inference, padding_mask, "key_padding_mask");
  expect_indices(inference, cache_indirection, "cache_indirection");
  return inference.input(query).type;
}

/// The last of the first three inputs that is there. It holds the parts from its own on.
Input last_source(const Inference& inference) {
  if (inference.has(value)) {
    return value;
  }
  return inference.has(key) ? key : query;
}

bool is_packed(const Inference& inference, Input part) {
  return !inference.has(value) && part >= last_source(inference);
}

Dims heads_of(const Inference& inference, Input part) {
  const int64_t heads = positive_attribute(inference.attributes, "num_heads");
  if (is_packed(inference, part)) {
    const Input source = last_source(inference);
    expect_shape(inference, source, source == query ? "a query with no key" : "a key with no value",
                 {any_size(), any_size(), heads, 3 - source, any_size()});
    const Dims& shape = inference.shape(source);
    return {shape[0], heads, shape[1], shape[4]};
  }
  expect_rank(inference, query, "the query", 3);
  if (inference.rank(part) == 4) {
    expect_shape(inference, part, "a key or value of 4 axes",
                 {any_size(), heads, any_size(), any_size()});
  }
  return split_heads(inference.shape(part), heads);
}

Dim past_tokens(const Inference& inference) {
  if (!inference.has(past_key)) {
    return 0;
  }
  return past_length(inference, past_sequence_length, inference.shape(past_key)[2],
                     heads_of(inference, key)[2]);
}

void check_beams(const Inference& inference) {
  if (!inference.has(cache_indirection)) {
    return;
  }
  const Dims& cache = inference.shape(past_key);
  expect_shape(inference, cache_indirection, "cache_indirection",
               {any_size(), any_size(), cache[2]});
  const Dims& beams = inference.shape(cache_indirection);
  if (known_to_differ(beams[0] * beams[1], cache[0])) {
    reject("cache_indirection of shape {} does not cover a batch of {}", to_string(beams),
           cache[0].to_string());
  }
}

void multi_head_shape(Inference& inference) {
  const Dims queries = heads_of(inference, query);
  Dims keys = heads_of(inference, key);
  Dims values = heads_of(inference, value);
  check_heads(queries, keys, values);
  const Dim& batch = queries[0];
  const Dim& heads = queries[1];
  expect_shape(inference, bias, "the bias", {heads * (keys[3] * 2 + values[3])});
  expect_shape(inference, past_key, "past_key", {batch, heads, any_size(), keys[3]});
  const Dim capacity = inference.has(past_key) ? inference.shape(past_key)[2] : 0;
  expect_shape(inference, past_value, "past_value", {batch, heads, capacity, values[3]});
  check_beams(inference);
  const Dims scores = {batch, heads, queries[2], past_tokens(inference) + keys[2]};
  check_padding_and_bias(inference, padding_mask, attention_bias, scores);

  keys[2] = inference.has(past_sequence_length) ? capacity : scores[3];
  values[2] = keys[2];
  inference.set_shape({batch, queries[2], heads * values[3]});
  inference.set_shape(keys, present_key);
  inference.set_shape(values, present_value);
  inference.set_shape(scores, scores_output);
}

/// The queries, keys or values, as heads and with their bias.
View fresh_heads(const Lowering& lowering, Input part) {
  Recorder& recorder = lowering.recorder;
  const Inference& facts = lowering.facts;
  const int64_t count = lowering.attributes().integer("num_heads", 1);
  const Input source = std::min(part, last_source(facts));
  const View given = lowering.input(source);
  View heads = is_packed(facts, part) ? permute(pick(given, 3, part - source), {0, 2, 1, 3})
                                      : split_heads(recorder, given, count);
  if (!facts.has(bias) || given.rank() == 4) {
    return heads;
  }
  const int64_t start = part * count * heads_of(facts, query)[3].value();
  const View addend = slice(lowering.input(bias), 0, start, count * heads.shape[3]);
  return lowering.call("Add", {heads, recorder.reshape(addend, {count, 1, heads.shape[3]})});
}

/// The past's tokens that are in use, each from the beam that cache_indirection names.
View follow_beams(const Lowering& lowering, const View& past, int64_t used) {
  Recorder& recorder = lowering.recorder;
  const View beams = slice(lowering.input(cache_indirection), 2, 0, used);
  const Shape shape = {beams.shape[0], beams.shape[1], past.shape[1], used, past.shape[3]};
  const View indices = recorder.reshape(beams, {shape[0], shape[1], 1, used, 1});
  const View tokens = slice(past, 2, 0, used);
  const View picked = lowering.call("GatherElements",
                                    {recorder.reshape(tokens, shape), broadcast_to(indices, shape)},
                                    {{"axis", int64_t{1}}});
  return recorder.reshape(picked, tokens.shape);
}

struct Cache {
  View present;
  /// What the queries look at.
  View visible;
};

Cache join_past(const Lowering& lowering, Input part, Input past_input) {
  Recorder& recorder = lowering.recorder;
  const View fresh = fresh_heads(lowering, part);
  const View past = lowering.input(past_input);
  const int64_t used = past_tokens(lowering.facts).value();
  Cache cache;
  if (lowering.facts.has(past_sequence_length)) {
    cache.present = recorder.allocate(past.type, past.shape);
    store_tokens(recorder, past, fresh, used, cache.present);
  } else {
    cache.present = append_tokens(recorder, past, fresh);
  }
  cache.visible = lowering.facts.has(cache_indirection)
                      ? append_tokens(recorder, follow_beams(lowering, past, used), fresh)
                      : slice(cache.present, 2, 0, used + fresh.shape[2]);
  return cache;
}

void lower_multi_head(Lowering& lowering) {
  const Cache keys = join_past(lowering, key, past_key);
  const Cache values = join_past(lowering, value, past_value);
  const PaddedAttention inputs{fresh_heads(lowering, query),
                               keys.visible,
                               values.visible,
                               lowering.input(padding_mask),
                               lowering.input(attention_bias),
                               past_tokens(lowering.facts).value()};
  lowering.results = {attend_padded(lowering, inputs), keys.present, values.present};
  if (lowering.facts.outputs.size() > scores_output) {
    lowering.results.push_back(
        cast_view(lowering.recorder, padded_scores(lowering, inputs), lowering.output_type()));
  }
}

}  // namespace

constexpr auto multi_head_attention_table = std::to_array<Operator>({
    {.name = "com.microsoft.MultiHeadAttention",
     .max_inputs = 10,
     .max_outputs = 4,
     .attributes = "num_heads scale unidirectional mask_filter_value",
     .accepts = Accepts::floats,
     .shape_inputs = 1 << past_sequence_length,
     .traits = {.role = Role::gemm, .mask_inputs = InputSet::only(5)},
     .import = import_multi_head,
     .type = multi_head_type,
     .shape = multi_head_shape,
     .lower = lower_multi_head},
});
extern constexpr OperatorTable multi_head_attention_operators = multi_head_attention_table;

}  // namespace tenon
