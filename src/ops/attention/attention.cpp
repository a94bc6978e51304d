// The standard's Attention. The result always comes from the primitive; the scores are formed only
// for the output that asks for them.

#include "ops/attention/heads.h"
#include "ops/attention/scores.h"
#include "ops/attention/training_attention.h"
#include "ops/autodiff/backward.h"
#include "ops/framework/expectations.h"
#include "ops/framework/view_types.h"

namespace tenon {
namespace {

enum Input : std::uint8_t { query, key, value, mask, past_key, past_value, key_lengths };
enum Output : std::uint8_t { result, present_key, present_value, scores_output };
/// The values of qk_matmul_output_mode.
enum ScoreStage : std::uint8_t { scaled, capped, masked, normalized };

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// Opset 23 broadcasts a mask whose last size is 1. Later ones pad it, like any that is too short.
constexpr std::string_view broadcasts_over_keys = "broadcasts_over_keys";

void import_attention(Import& node) {
  const Attributes& attributes = node.attributes;
  for (const char* name : {"left_window_size", "right_window_size"}) {
    if (attributes.integer(name, -1) < -1) {
      reject("{} is {}; it must be -1 or more", name, attributes.integer(name, -1));
    }
  }
  const int64_t stage = attributes.integer("qk_matmul_output_mode", scaled);
  if (stage < scaled || stage > normalized) {
    reject("qk_matmul_output_mode is {}; it must be from 0 to 3", stage);
  }
  if ((node.input(past_key) == nullptr) != (node.input(past_value) == nullptr)) {
    reject("past_key and past_value must come together");
  }
  if (node.input(past_key) != nullptr && node.input(key_lengths) != nullptr) {
    reject("it takes a past or nonpad_kv_seqlen, and not both");
  }
  node.attributes.set(broadcasts_over_keys, int64_t{node.opset < 24 ? 1 : 0});
  drop_unread_outputs(node);
}

/// The type that the primitive runs in. Its softmax is never narrower than float32.
ElementType primitive_type(const Inference& inference) {
  const ElementType softmax =
      element_type_from_onnx(inference.attributes.integer("softmax_precision", 1));
  const ElementType query_type = inference.input(query).type;
  const ElementType value_type = inference.input(value).type;
  const auto types = std::to_array({softmax, query_type, value_type});
  for (const ElementType type : types) {
    if (working_type(type) != ElementType::float32 && type != ElementType::float64) {
      reject("it works in float32, float64, float16 or bfloat16, and not in {}", name_of(type));
    }
  }
  if (std::ranges::count(types, ElementType::float64) > 0) {
    return ElementType::float64;
  }
  return query_type == value_type ? query_type : ElementType::float32;
}

void attention_types(Inference& inference) {
  primitive_type(inference);
  expect_one_type(inference, {query, key, past_key});
  expect_one_type(inference, {value, past_value});
  expect_indices(inference, key_lengths, "nonpad_kv_seqlen");
  if (inference.has(mask)) {
    const ElementType type = inference.input(mask).type;
    if (!is_float(type) && !is_integer(type) && type != ElementType::boolean) {
      reject("attn_mask must hold bools or numbers, not {}", name_of(type));
    }
  }
  for (const Output output : {result, present_key, present_value, scores_output}) {
    inference.set_type(inference.input(output == present_value ? value : query).type, output);
  }
}

int64_t head_count(const Attributes& attributes, Input input) {
  return attributes.integer(input == query ? "q_num_heads" : "kv_num_heads", 0);
}

Dims heads_of(const Inference& inference, Input input) {
  const int64_t heads = head_count(inference.attributes, input);
  if (inference.rank(input) == 3 && heads == 0) {
    reject("inputs of 3 axes need q_num_heads and kv_num_heads");
  }
  Dims shape = split_heads(inference.shape(input), heads);
  if (heads != 0 && known_to_differ(shape[1], heads)) {
    reject("{} does not have the {} heads that its attribute says",
           inference.input(input).description(), heads);
  }
  return shape;
}

/// `shape`, with the past's tokens in front.
Dims with_past(const Inference& inference, Input past, std::string_view name, Dims shape) {
  expect_shape(inference, past, name, {shape[0], shape[1], any_size(), shape[3]});
  if (inference.has(past)) {
    shape[2] = inference.shape(past)[2] + shape[2];
  }
  return shape;
}

void check_mask(const Inference& inference, Dims scores) {
  if (inference.has(mask) && inference.rank(mask) > 0) {
    const Dim& length = inference.shape(mask).back();
    const Dim missing = scores[3] - length;
    if (!missing.is_constant() || missing.value() > 0 || length == 1) {
      scores[3] = length;
    }
  }
  expect_broadcast_to(inference, mask, "attn_mask", scores);
}

void attention_shape(Inference& inference) {
  const Dims queries = heads_of(inference, query);
  const Dims fresh_keys = heads_of(inference, key);
  const Dims fresh_values = heads_of(inference, value);
  check_heads(queries, fresh_keys, fresh_values);
  const Dims keys = with_past(inference, past_key, "past_key", fresh_keys);
  const Dims values = with_past(inference, past_value, "past_value", fresh_values);
  check_heads(queries, keys, values);
  const Dims scores = {queries[0], queries[1], queries[2], keys[2]};
  check_mask(inference, scores);
  expect_shape(inference, key_lengths, "nonpad_kv_seqlen", {queries[0]});

  const Dims heads = {queries[0], queries[1], queries[2], values[3]};
  inference.set_shape(inference.rank(query) == 3 ? merge_heads(heads) : heads);
  inference.set_shape(keys, present_key);
  inference.set_shape(values, present_value);
  inference.set_shape(scores, scores_output);
}

Attention primitive_of(const Lowering& lowering, int64_t head_size) {
  const Attributes& attributes = lowering.attributes();
  const Inference& facts = lowering.facts;
  return {
      .scale = attributes.real("scale", default_scale(head_size)),
      .mask_hides_keys = true,
      .softcap = std::max(attributes.real("softcap", 0), 0.0F),
      .keys_before = attributes.integer("left_window_size", Attention::unbounded),
      .keys_after = attributes.flag("is_causal")
                        ? 0
                        : attributes.integer("right_window_size", Attention::unbounded),
      .alignment = facts.has(key_lengths) ? Attention::Alignment::end : Attention::Alignment::fixed,
      .first_position = facts.has(past_key) ? facts.shape(past_key)[2].value() : 0};
}

/// The mask as numbers to add, for all the keys.
View additive_mask(const Lowering& lowering, ElementType type, int64_t keys) {
  Recorder& recorder = lowering.recorder;
  View given = lowering.input(mask);
  if (given.type == ElementType::boolean) {
    given = recorder.map({given}, [&](std::span<const Term> terms) {
      const Term number = cast(terms[0], working_type(type));
      const Term open = number.constant(0);
      return cast(select(terms[0], open, number.constant(minus_infinity)), type);
    });
  }
  given = cast_view(recorder, given, type);
  const int64_t axis = given.rank() - 1;
  if (axis < 0 || given.shape[axis] >= keys ||
      (given.shape[axis] == 1 && lowering.attributes().flag(broadcasts_over_keys))) {
    return given;
  }
  Shape padding = given.shape;
  padding[axis] = keys - given.shape[axis];
  return lowering.call("Concat", {given, uniform_view(recorder, type, padding, minus_infinity)},
                       {{"axis", axis}});
}

View scores_at_stage(const Lowering& lowering, const Attention& attention,
                     const AttentionOperands& operands) {
  Recorder& recorder = lowering.recorder;
  const int64_t stage = lowering.attributes().integer("qk_matmul_output_mode", scaled);
  View scores = scaled_scores(lowering, operands.query, operands.key, attention.scale);
  if (stage >= capped && attention.softcap != 0) {
    scores = recorder.map({scores}, [&](std::span<const Term> terms) {
      return apply(Opcode::tanh, terms[0] / terms[0].constant(attention.softcap)) *
             attention.softcap;
    });
  }
  if (stage >= masked) {
    scores = masked_scores(recorder, scores, attention, operands, minus_infinity);
  }
  if (stage < normalized) {
    return scores;
  }
  const View largest = lowering.call("ReduceMax", {scores, Integers{3}});
  return recorder.map(
      {lowering.call("Softmax", {scores}), largest}, [](std::span<const Term> terms) {
        const Term is_blind = apply(Opcode::equal, terms[1], terms[1].constant(minus_infinity));
        return select(is_blind, terms[0].constant(0), terms[0]);
      });
}

void lower_standard_attention(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const auto heads = [&](Input input) {
    return split_heads(recorder, lowering.input(input), head_count(lowering.attributes(), input));
  };
  const View keys = append_tokens(recorder, lowering.input(past_key), heads(key));
  const View values = append_tokens(recorder, lowering.input(past_value), heads(value));
  const ElementType type = primitive_type(lowering.facts);
  const AttentionOperands operands{.query = cast_view(recorder, heads(query), type),
                                   .key = cast_view(recorder, keys, type),
                                   .value = cast_view(recorder, values, type),
                                   .mask = additive_mask(lowering, type, keys.shape[2]),
                                   .key_lengths = lowering.input(key_lengths)};
  const Attention attention = primitive_of(lowering, keys.shape[3]);
  const View attended = cast_view(recorder, attend(recorder, attention, operands), keys.type);
  lowering.results = {lowering.facts.rank(query) == 3 ? merge_heads(recorder, attended) : attended,
                      keys, values};
  if (lowering.facts.outputs.size() > scores_output) {
    lowering.results.push_back(
        cast_view(recorder, scores_at_stage(lowering, attention, operands), keys.type));
  }
}

/// The node in operators that have gradients.
class Expansion {
 public:
  Expansion(Builder& builder, std::vector<Value*> inputs, const Attributes& attributes)
      : builder_(builder),
        inputs_(std::move(inputs)),
        attributes_(attributes),
        type_(inputs_[query]->fact.type) {
    inputs_.resize(key_lengths + 1);
  }

  std::vector<Value*> build(bool may_fuse) {
    Value* queries = heads_of(query);
    Value* keys = with_past(past_key, heads_of(key));
    Value* values = with_past(past_value, heads_of(value));
    const Dim head_size = queries->fact.shape.value()[3];
    if (!attributes_.has("scale") && !head_size.is_constant()) {
      lack_gradient("with heads of a free size, and no scale");
    }
    const bool is_plain = inputs_[past_key] == nullptr && inputs_[key_lengths] == nullptr;
    const bool is_causal = attributes_.flag("is_causal");
    const float softcap = std::max(attributes_.real("softcap", 0), 0.0F);
    const Attributes attributes = {
        {"scale", attributes_.has("scale") ? attributes_.required<float>("scale")
                                           : default_scale(head_size.value())},
        {"is_causal", int64_t{is_causal && is_plain ? 1 : 0}}};
    const std::vector<Value*> operands = {
        queries,
        shared_among(queries, keys),
        shared_among(queries, builder_.cast(values, type_)),
        hide_unseen(given_mask(keys), queries, keys, is_causal && !is_plain),
        nullptr,
        nullptr};
    Value* heads =
        may_fuse && softcap == 0 && values->fact.shape.value()[3] == head_size
            ? builder_
                  .add_node(*find_operator(training_attention_operator), operands, attributes, 2)
                  .outputs[0]
            : expand_attention(builder_, operands, attributes, softcap);
    if (inputs_[query]->fact.rank() == 3) {
      heads =
          builder_.add("Reshape", {swap_heads_and_tokens(heads), builder_.integers({0, 0, -1})});
    }
    return {heads, keys, values};
  }

 private:
  Value* size_of(Value* tensor, int64_t axis) {
    return builder_.add("Shape", {tensor}, {{"start", axis}, {"end", axis + 1}});
  }
  Value* joined(std::vector<Value*> parts, int64_t axis = 0) {
    return builder_.add("Concat", std::move(parts), {{"axis", axis}});
  }
  Value* swap_heads_and_tokens(Value* tensor) {
    return builder_.add("Transpose", {tensor}, {{"perm", Integers{0, 2, 1, 3}}});
  }
  Value* hidden() { return builder_.scalar(type_, minus_infinity); }

  Value* heads_of(Input input) {
    Value* given = inputs_[input];
    if (given->fact.rank() == 4) {
      return given;
    }
    return swap_heads_and_tokens(builder_.add(
        "Reshape", {given, builder_.integers({0, 0, head_count(attributes_, input), -1})}));
  }

  Value* with_past(Input past, Value* fresh) {
    return inputs_[past] == nullptr ? fresh : joined({inputs_[past], fresh}, 2);
  }

  /// With a head for each of the queries'.
  Value* shared_among(Value* queries, Value* heads) {
    Value* readers = builder_.add("Div", {size_of(queries, 1), size_of(heads, 1)});
    Value* spread =
        builder_.add("Expand", {builder_.add("Unsqueeze", {heads, builder_.integers({2})}),
                                joined({readers, builder_.integers({1, 1})})});
    return builder_.add("Reshape",
                        {spread, joined({size_of(queries, 0), size_of(queries, 1),
                                         size_of(heads, 2), size_of(heads, 3)})},
                        {{"allowzero", int64_t{1}}});
  }

  /// As numbers to add, for all the keys.
  Value* given_mask(Value* keys) {
    Value* given = inputs_[mask];
    if (given == nullptr) {
      return nullptr;
    }
    given = given->fact.type == ElementType::boolean
                ? builder_.add("Where", {given, builder_.scalar(type_, 0), hidden()})
                : builder_.cast(given, type_);
    if (given->fact.rank() == 0) {
      return given;
    }
    Value* length = size_of(given, given->fact.rank() - 1);
    Value* missing = builder_.add("Sub", {size_of(keys, 2), length});
    if (attributes_.flag(broadcasts_over_keys)) {
      missing = builder_.add("Where", {builder_.add("Equal", {length, builder_.integers({1})}),
                                       builder_.integers({0}), missing});
    }
    return builder_.add("Pad", {given, joined({builder_.integers({0}), missing}), hidden(),
                                builder_.integers({-1})});
  }

  Value* positions_in(Value* heads) {
    const auto number = [&](double value) { return builder_.scalar(ElementType::int64, value); };
    return builder_.add("Range",
                        {number(0), builder_.add("Squeeze", {size_of(heads, 2)}), number(1)});
  }

  /// `given`, which may be null, with what the lengths and the windows hide.
  Value* hide_unseen(Value* given, Value* queries, Value* keys, bool hides_later_keys) {
    const auto hide_where_less = [&](Value* left, Value* right) {
      given = builder_.add("Where", {builder_.add("Less", {left, right}), hidden(),
                                     given == nullptr ? builder_.scalar(type_, 0) : given});
    };
    Value* key_positions = positions_in(keys);
    Value* first =
        inputs_[past_key] == nullptr ? builder_.integers({0}) : size_of(inputs_[past_key], 2);
    if (inputs_[key_lengths] != nullptr) {
      Value* lengths = builder_.align_to_axis(
          builder_.cast(inputs_[key_lengths], ElementType::int64), queries, 0);
      hide_where_less(builder_.add("Sub", {lengths, builder_.integers({1})}), key_positions);
      first = builder_.add("Sub", {lengths, size_of(queries, 2)});
    }
    Value* query_positions =
        builder_.add("Add", {builder_.align_to_axis(positions_in(queries), queries, 2), first});
    if (const int64_t before = attributes_.integer("left_window_size", -1); before >= 0) {
      hide_where_less(builder_.integers({before}),
                      builder_.add("Sub", {query_positions, key_positions}));
    }
    if (const int64_t after = hides_later_keys ? 0 : attributes_.integer("right_window_size", -1);
        after >= 0) {
      hide_where_less(builder_.integers({after}),
                      builder_.add("Sub", {key_positions, query_positions}));
    }
    return given;
  }

  Builder& builder_;
  std::vector<Value*> inputs_;
  const Attributes& attributes_;
  ElementType type_;
};

bool has_known_ranks(const Node& node) {
  return std::ranges::all_of(
      node.inputs, [](const Value* input) { return input == nullptr || input->fact.shape; });
}

void attention_gradient(Backward& backward) {
  if (!has_known_ranks(backward.node)) {
    lack_gradient("on a tensor whose number of axes is unknown");
  }
  if (backward.gradients.size() > scores_output && backward.gradients[scores_output] != nullptr) {
    lack_gradient("through its scores");
  }
  backward.differentiate_all_as([&](const std::vector<Value*>& inputs) {
    return Expansion(backward.builder, inputs, backward.attributes()).build(false);
  });
}

}  // namespace

std::vector<Value*> attention_for_training(Builder& builder, const Node& node) {
  if (!has_known_ranks(node) || node.outputs.size() > scores_output) {
    return {};
  }
  const Dim width = node.inputs[query]->fact.shape.value().back();
  return width.is_constant() ? Expansion(builder, node.inputs, node.attributes).build(true)
                             : std::vector<Value*>();
}

constexpr auto attention_table = std::to_array<Operator>({
    {.name = "Attention",
     .min_inputs = 3,
     .max_inputs = 7,
     .max_outputs = 4,
     .attributes = "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap "
                   "softmax_precision left_window_size right_window_size",
     .accepts = Accepts::floats,
     .traits = {.role = Role::gemm, .mask_inputs = InputSet::only(3)},
     .import = import_attention,
     .types = attention_types,
     .shape = attention_shape,
     .lower = lower_standard_attention,
     .gradient = attention_gradient},
});
extern constexpr OperatorTable attention_operators = attention_table;

}  // namespace tenon
