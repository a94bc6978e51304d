// GroupQueryAttention: dense or windowed attention with a cache.

#include "ops/attention/scores.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/framework/view_types.h"
#include "ops/microsoft/cached_attention.h"
#include "ops/microsoft/quantized_cache.h"
#include "ops/microsoft/windowed_cache.h"
#include "ops/operator.h"

namespace tenon {
namespace {

using namespace cached;

enum Input : std::uint8_t {
  lengths = 5,
  total_length,
  cosines,
  sines,
  position_ids,
  bias,
  sinks,
  key_scale,
  value_scale,
  query_norm,
  key_norm,
  query_lengths,
  input_count,
};

constexpr size_t scores_output = 3;

void import_grouped(Import& node) {
  const Attributes& attributes = node.attributes;
  node.output_count = node.outputs_read > scores_output
                          ? node.output_count
                          : std::min(node.output_count, scores_output);
  const bool has_scores = node.output_count > scores_output;
  const int64_t stage = attributes.integer("qk_output", 0);
  if (has_scores && stage != 1 && stage != 2) {
    reject("its scores are an output, so qk_output must be 1 or 2, not {}", stage);
  }
  const int64_t window = attributes.integer("local_window_size", -1);
  if (window == 0 || window < -1 || (window > 0 && !attributes.flag("causal", true))) {
    reject("local_window_size is {}; it must be -1, or positive with causal attention", window);
  }
  if (attributes.flag("sliding_window_cache") &&
      (window < 0 || node.input(past_key_input) == nullptr || has_scores)) {
    reject("sliding_window_cache needs a local_window_size and a past, and gives no scores");
  }
}

void grouped_types(Inference& inference) {
  const ElementType type = inference.input(query_input).type;
  require_types(inference,
                {key_input, value_input, cosines, sines, bias, sinks, query_norm, key_norm}, type);
  const ElementType cache_type = cache_type_of(inference);
  require_types(inference, {past_key_input, past_value_input}, cache_type);
  require_types(inference, {lengths, total_length, query_lengths}, ElementType::int32);
  require_types(inference, {position_ids}, ElementType::int64);
  if (!inference.has(lengths) || !inference.has(total_length)) {
    reject("it needs seqlens_k and total_sequence_length");
  }
  for (size_t output = 0; output <= scores_output; ++output) {
    inference.set_type(output == 1 || output == 2 ? cache_type : type, output);
  }
}

Dim grouped_capacity(const Inference& inference) {
  if (inference.attributes.flag("sliding_window_cache")) {
    const Dim& capacity = inference.shape(past_key_input)[2];
    const int64_t window = inference.attributes.integer("local_window_size", -1);
    if (capacity.is_constant() && capacity.value() < window) {
      reject("a cache of {} cannot hold its window of {}", capacity.value(), window);
    }
    inference.imply(capacity, window);
    inference.imply(inference.shape(past_value_input).at(2), window);
    return capacity;
  }
  return max(inference.has(past_key_input) ? inference.shape(past_key_input)[2] : 0,
             total_length_of(inference, Input::total_length));
}

/// ONNX Runtime reads only the first position of a first prompt, and counts up from there.
bool counts_positions(const Inference& inference) {
  const std::optional<Integers> total = inference.integers(Input::total_length);
  return !inference.has(Input::query_lengths) &&
         (!total || inference.shape(query_input)[1] == total->at(0));
}

void grouped_shape(Inference& inference) {
  const Sizes sizes = sizes_of(inference);
  set_shapes(inference, sizes, grouped_capacity(inference));
  inference.set_shape(
      {sizes.batch, sizes.heads, sizes.tokens, total_length_of(inference, total_length)},
      scores_output);
  if (is_quantized(inference.attributes)) {
    check_quantized(inference, sizes.cache_type, key_scale, sizes.head_size * sizes.key_heads);
  }
  require_count(inference, lengths, "seqlens_k", sizes.batch);
  require_count(inference, query_lengths, "query_seqlens", sizes.batch);
  require_count(inference, sinks, "head_sink", sizes.heads);
  expect_shape(inference, query_norm, "q_norm_weight", {sizes.head_size});
  expect_shape(inference, key_norm, "k_norm_weight", {sizes.head_size});
  check_rotary(inference, cosines, sizes);
  if (inference.has(position_ids) &&
      (!counts_positions(inference) || product(inference.shape(position_ids)) == 0)) {
    expect_shape(inference, position_ids, "position_ids", {sizes.batch, sizes.tokens});
  }
  if (inference.has(bias)) {
    const Dims& given = inference.shape(bias);
    const auto may_be_one = [&](size_t axis, const Dim& size) {
      return given.size() == 4 && given[axis] == 1 ? 1 : size;
    };
    expect_shape(
        inference, bias, "attention_bias",
        {may_be_one(0, sizes.batch), may_be_one(1, sizes.heads), sizes.tokens, any_size()});
  }
}

View grouped_positions(const Lowering& lowering, const CachedAttention& step) {
  View given = lowering.input(Input::position_ids);
  if (!given.is_present()) {
    return step.positions_from_lengths();
  }
  if (!counts_positions(lowering.facts)) {
    return given;
  }
  Recorder& recorder = lowering.recorder;
  const Shape& shape = step.operands.query.shape;
  const View first = reinterpret(given, {1});
  const View counted =
      recorder.map({first, recorder.iota(shape[2])},
                   [](std::span<const Term> terms) { return terms[0] + terms[1]; });
  return broadcast_to(counted, {shape[0], shape[2]});
}

/// The scores with their bias, before the softmax or after it, and 0 for a key that is not seen.
View scores_of(const Lowering& lowering, const CachedAttention& step) {
  Recorder& recorder = lowering.recorder;
  const Attention& attention = step.attention;
  const AttentionOperands& operands = step.operands;
  const View products = scaled_scores(lowering, operands.query, operands.key, attention.scale);
  const int64_t keys = products.shape[3];
  const bool is_softmax = lowering.attributes().integer("qk_output", 0) == 2;
  const auto [after, before] = step.lengths_after_and_before();
  const View addend =
      operands.mask.is_present() ? operands.mask : uniform_view(recorder, products.type, {}, 0);
  const std::vector<View> inputs = {products,
                                    addend,
                                    after,
                                    before,
                                    recorder.iota(products.shape[2], 2, 4),
                                    recorder.iota(keys, 3, 4)};
  View scores = recorder.map(inputs, [&](std::span<const Term> terms) {
    const double cap = attention.softcap;
    const Term capped = cap == 0 ? terms[0] : apply(Opcode::tanh, terms[0] * (1 / cap)) * cap;
    const Term score = capped + cast(terms[1], capped.type());
    const Term hidden = score.constant(is_softmax ? -std::numeric_limits<double>::infinity() : 0);
    const Term end = attention.is_causal()
                         ? apply(Opcode::minimum, terms[3] + terms[4] + 1, terms[2])
                         : terms[2];
    const int64_t reach = attention.keys_before < 0 ? keys : std::min(attention.keys_before, keys);
    const Term is_too_old = terms[5] + static_cast<double>(reach + 1) < end;
    return select(terms[5] < end, select(is_too_old, hidden, score), hidden);
  });
  if (is_softmax && operands.sinks.is_present()) {
    const Shape column = {scores.shape[0], scores.shape[1], scores.shape[2], 1};
    const View wide = cast_view(recorder, operands.sinks, scores.type);
    const View sink = broadcast_to(recorder.reshape(wide, {column[1], 1, 1}), column);
    scores = lowering.call("Concat", {scores, sink}, {{"axis", int64_t{3}}});
  }
  scores = slice(is_softmax ? lowering.call("Softmax", {scores}) : scores, 3, 0, keys);
  const Integers pads = {0, 0, 0, 0, 0, 0, 0, lowering.output_shape(scores_output)[3] - keys};
  return lowering.call("Pad", {cast_view(recorder, scores, lowering.output_type()), pads});
}

/// How many tokens every row has lost from its cache, if that is known and this step evicts none.
/// The cache can then grow in place.
std::optional<int64_t> settled_eviction(const Lowering& lowering, const WindowedCache& cache,
                                        int64_t total) {
  const Dims& query = lowering.facts.shape(query_input);
  const int64_t before = total - query[1].value();
  if (total <= cache.capacity) {
    return 0;
  }
  // Only then is the total the row's own length.
  const bool is_exact = query[0] == 1 && before > 0 && !lowering.facts.has(Input::query_lengths);
  const int64_t evicted = cache.evicted(total);
  return is_exact && evicted == cache.evicted(before) ? std::optional(evicted) : std::nullopt;
}

void lower_grouped(Lowering& lowering) {
  const Attributes& attributes = lowering.attributes();
  const int64_t window = attributes.integer("local_window_size", -1);
  const int64_t total = total_length_of(lowering.facts, Input::total_length).value();
  const WindowedCache cache{grouped_capacity(lowering.facts).value(), window};
  const std::optional<int64_t> evicted = settled_eviction(lowering, cache, total);
  CachedAttention step(lowering, cache.capacity + (evicted ? 0 : lowering.output_shape()[1]));
  AttentionOperands& operands = step.operands;
  step.attention.keys_before = window > 0 ? window - 1 : Attention::unbounded;
  step.attention.keys_after = attributes.flag("causal", true) ? 0 : Attention::unbounded;
  step.attention.softcap = attributes.real("softcap", 0);
  step.attention.length_offset = 1;
  operands.key_lengths = lowering.input(Input::lengths);
  operands.query_lengths = lowering.input(Input::query_lengths);
  operands.mask = lowering.input(Input::bias);
  operands.sinks = lowering.input(Input::sinks);
  // The default is -1, and only 1 turns it on.
  if (!operands.sinks.is_present() && attributes.integer("smooth_softmax", 0) == 1) {
    const int64_t heads = operands.query.shape[1];
    operands.sinks = lowering.recorder.constant(
        make_tensor(lowering.output_type(), {heads}, std::vector<double>(heads)));
  }

  const auto normalize = [&](View& heads, size_t weights, const char* epsilon_name) {
    if (heads.is_present() && lowering.facts.has(weights)) {
      const float epsilon =
          attributes.real(epsilon_name, attributes.real("qk_norm_epsilon", 1e-6F));
      const View by_token = permute(heads, {0, 2, 1, 3});
      heads = permute(lowering.call("RMSNormalization", {by_token, lowering.input(weights)},
                                    {{"epsilon", epsilon}}),
                      {0, 2, 1, 3});
    }
  };
  normalize(operands.query, Input::query_norm, "q_norm_epsilon");
  normalize(operands.new_key, Input::key_norm, "k_norm_epsilon");
  if (attributes.flag("do_rotary") && operands.query.size() > 0) {
    step.rotate(Input::cosines, grouped_positions(lowering, step));
  }
  View& mask = operands.mask;
  if (mask.is_present() && total > cache.capacity && mask.shape[3] < total) {
    reject("attention_bias must cover all {} positions of a windowed cache", total);
  }
  if (!evicted) {
    cache.finish_staged(lowering, step, Input::key_scale);
    return;
  }
  step.attention.length_offset -= *evicted;
  mask = mask.is_present() ? slice(mask, 3, *evicted, mask.shape[3] - *evicted) : mask;
  const int64_t most_keys = total - *evicted;
  step.finish(mask.is_present() ? std::min(most_keys, mask.shape[3]) : most_keys, Input::key_scale);
  if (lowering.facts.outputs.size() > scores_output) {
    lowering.results.push_back(scores_of(lowering, step));
  }
}

/// The total length, rounded up as far as the smallest of the caches allows. It passes on whatever
/// the attention will refuse. See passes/simplify/settle_length.cpp.
void compute_settled_length(Computation& computation) {
  constexpr int64_t tokens_a_plan = 128;
  Tensor total = computation.tensor(0).clone();
  const int64_t capacity = std::ranges::min(computation.tensor(1).values<int64_t>());
  for (std::int32_t& length : total.values<std::int32_t>()) {
    if (length > 0 && length < capacity) {
      length = static_cast<std::int32_t>(std::min<int64_t>(
          {round_up(length, tokens_a_plan), capacity, std::numeric_limits<std::int32_t>::max()}));
    }
  }
  computation.results = {total};
}

}  // namespace

constexpr auto group_query_attention_table = std::to_array<Operator>({
    {.name = "com.microsoft.GroupQueryAttention",
     .max_inputs = Input::input_count,
     .max_outputs = 4,
     .attributes = "num_heads kv_num_heads scale softcap causal local_window_size smooth_softmax "
                   "do_rotary rotary_interleaved qk_norm_epsilon q_norm_epsilon k_norm_epsilon "
                   "qk_output sliding_window_cache k_quant_type v_quant_type kv_cache_bit_width",
     .accepts = Accepts::floats,
     .shape_inputs = 1U << Input::total_length,
     .traits = {.role = Role::gemm,
                .mask_inputs = InputSet::only(Input::bias),
                .float32_inputs = {InputSet::only(Input::key_scale).bits |
                                   InputSet::only(Input::value_scale).bits}},
     .import = import_grouped,
     .types = grouped_types,
     .shape = grouped_shape,
     .lower = lower_grouped},
    // It is shape arithmetic, and its attention runs on the device.
    {.name = "SettleLength",
     .internal = true,
     .traits = {.host_reason = ""},
     .shape = same_shape,
     .compute = compute_settled_length},
});
extern constexpr OperatorTable group_query_attention_operators = group_query_attention_table;

}  // namespace tenon
