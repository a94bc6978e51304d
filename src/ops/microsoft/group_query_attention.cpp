// GroupQueryAttention: dense or windowed attention with a cache.

#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/microsoft/cached_attention.h"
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

void import_grouped(Import& node) {
  const Attributes& attributes = node.attributes;
  if (attributes.text("k_quant_type", "NONE") != "NONE" ||
      attributes.text("v_quant_type", "NONE") != "NONE") {
    fail(ErrorCode::not_implemented, "a quantised cache is not supported");
  }
  if (attributes.flag("sliding_window_cache")) {
    fail(ErrorCode::not_implemented, "sliding_window_cache is not supported");
  }
  if (node.outputs_read > 3) {
    fail(ErrorCode::not_implemented, "the output of the scores is not supported");
  }
  node.output_count = std::min<size_t>(node.output_count, 3);
  const int64_t window = attributes.integer("local_window_size", -1);
  if (window == 0 || window < -1 || (window > 0 && !attributes.flag("causal", true))) {
    reject("local_window_size is {}; it must be -1, or positive with causal attention", window);
  }
}

ElementType grouped_type(const Inference& inference) {
  const ElementType type = inference.input(query_input).type;
  require_types(inference,
                {key_input, value_input, past_key_input, past_value_input, cosines, sines, bias,
                 sinks, query_norm, key_norm},
                type);
  require_types(inference, {lengths, total_length, query_lengths}, ElementType::int32);
  require_types(inference, {position_ids}, ElementType::int64);
  if (!inference.has(lengths) || !inference.has(total_length)) {
    reject("it needs seqlens_k and total_sequence_length");
  }
  return type;
}

Dim grouped_capacity(const Inference& inference) {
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

void lower_grouped(Lowering& lowering) {
  const Attributes& attributes = lowering.attributes();
  CachedAttention step(lowering, grouped_capacity(lowering.facts).value());
  AttentionOperands& operands = step.operands;
  const int64_t window = attributes.integer("local_window_size", -1);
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
  const int64_t total = total_length_of(lowering.facts, Input::total_length).value();
  step.finish(operands.mask.is_present() ? std::min(total, operands.mask.shape[3]) : total);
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

constexpr auto operators = std::to_array<Operator>({
    {.name = "com.microsoft.GroupQueryAttention",
     .max_inputs = Input::input_count,
     .max_outputs = 4,
     .attributes = "num_heads kv_num_heads scale softcap causal local_window_size smooth_softmax "
                   "do_rotary rotary_interleaved qk_norm_epsilon q_norm_epsilon k_norm_epsilon "
                   "qk_output sliding_window_cache k_quant_type v_quant_type kv_cache_bit_width",
     .accepts = Accepts::floats,
     .shape_inputs = 1U << Input::total_length,
     .traits = {.role = Role::gemm, .mask_inputs = InputSet::only(10)},
     .import = import_grouped,
     .type = grouped_type,
     .shape = grouped_shape,
     .lower = lower_grouped},
    // It is shape arithmetic, and its attention runs on the device.
    {.name = "SettleLength",
     .internal = true,
     .traits = {.host_reason = ""},
     .shape = same_shape,
     .compute = compute_settled_length},
});
extern constexpr OperatorTable group_query_attention_operators = operators;

}  // namespace tenon
