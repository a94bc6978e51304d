// LinearAttention: a recurrence over tokens, whose state is one matrix for each head.

#include "base/text/text.h"
#include "ops/attention/heads.h"
#include "ops/framework/builder.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"
#include "ops/microsoft/speculation.h"

namespace tenon {
namespace {

enum Input : std::uint8_t { query, key, value, past_state, decay, beta };

struct HeadCounts {
  int64_t query;
  int64_t key;
  int64_t state;

  int64_t output() const { return std::max(query, state); }
};

/// In com.microsoft's operator, kv_num_heads counts the states, and the keys may have fewer.
constexpr std::string_view microsoft_rules = "microsoft_rules";

HeadCounts microsoft_head_counts(const Inference& inference, int64_t queries, int64_t states) {
  const Dim keys = floor_div(inference.shape(key).back(),
                             max(head_size_of(inference.shape(query).back(), queries), 1));
  const HeadCounts counts{queries, keys.is_constant() ? keys.value() : states, states};
  if (counts.key < 1 || states % counts.key != 0 ||
      counts.output() % std::min(queries, states) != 0) {
    reject("{} heads of queries and {} of keys do not share {} states evenly", queries, counts.key,
           states);
  }
  return counts;
}

HeadCounts head_counts(const Inference& inference) {
  const Attributes& attributes = inference.attributes;
  const int64_t queries = positive_attribute(attributes, "q_num_heads");
  const int64_t keys = positive_attribute(attributes, "kv_num_heads");
  if (attributes.flag(microsoft_rules)) {
    return microsoft_head_counts(inference, queries, keys);
  }
  const int64_t values = attributes.integer("v_num_heads", 0);
  if (values == 0 && queries % keys != 0) {
    reject("q_num_heads is {}, which is no multiple of kv_num_heads, {}", queries, keys);
  }
  if (values != 0 && (values < 0 || queries != keys || values % keys != 0)) {
    reject("v_num_heads is {}, so q_num_heads ({}) and kv_num_heads ({}) must be equal divisors",
           values, queries, keys);
  }
  return {queries, keys, values == 0 ? keys : values};
}

void check_rule(const Inference& inference) {
  const std::string rule = inference.attributes.text("update_rule", "gated_delta");
  const bool is_gated = rule == "gated" || rule == "gated_delta";
  const bool is_delta = rule == "delta" || rule == "gated_delta";
  if (!is_gated && !is_delta && rule != "linear") {
    reject("update_rule is {}; it must be linear, gated, delta or gated_delta", in_quotes(rule));
  }
  if (inference.has(decay) != is_gated) {
    reject("the rule {} {} decay", in_quotes(rule), is_gated ? "needs" : "takes no");
  }
  if (inference.has(beta) != is_delta) {
    reject("the rule {} {} beta", in_quotes(rule), is_delta ? "needs" : "takes no");
  }
}

void linear_types(Inference& inference) {
  check_rule(inference);
  expect_one_type(inference, {query, key, value, decay, beta});
  const ElementType state_type =
      inference.input(inference.has(past_state) ? past_state : query).type;
  for (const ElementType type : {inference.input(query).type, state_type}) {
    if (working_type(type) != ElementType::float32) {
      reject("it takes float32, float16 or bfloat16, not {}; add a Cast", name_of(type));
    }
  }
  inference.set_type(inference.input(query).type);
  inference.set_type(state_type, 1);
  inference.set_type(state_type, 2);
}

/// For an input that has one of two widths for each token.
void expect_width(const Inference& inference, Input input, std::string_view name, const Dim& usual,
                  const Dim& other) {
  Dims shape = inference.shape(query);
  shape[2] = other;
  if (inference.has(input) && !may_be_equal(inference.shape(input), shape)) {
    shape[2] = usual;
    expect_shape(inference, input, name, shape);
  }
}

void linear_shape(Inference& inference) {
  expect_rank(inference, query, "the query", 3);
  expect_rank(inference, key, "the key", 3);
  const HeadCounts heads = head_counts(inference);
  const Dim& batch = inference.shape(query)[0];
  const Dim& tokens = inference.shape(query)[1];
  const Dim head_size = head_size_of(inference.shape(query)[2], heads.query);
  expect_shape(inference, key, "the key", {batch, tokens, head_size * heads.key});
  expect_shape(inference, value, "the value", {batch, tokens, any_size()});
  const Dim value_head_size = head_size_of(inference.shape(value)[2], heads.state);
  if (head_size == 0 || value_head_size == 0) {
    reject("its heads must not be empty");
  }
  const Dims state = {batch, heads.state, head_size, value_head_size};
  expect_shape(inference, past_state, "past_state", state);
  expect_width(inference, decay, "decay", heads.state, head_size * heads.state);
  expect_width(inference, beta, "beta", heads.state, 1);
  inference.set_shape({batch, tokens, value_head_size * heads.output()});
  inference.set_shape(state, 1);
  inference.set_shape({batch, tokens, heads.state, head_size, value_head_size}, 2);
}

/// The primitive's inputs.
std::vector<View> operands_of(const Lowering& lowering, const HeadCounts& heads) {
  Recorder& recorder = lowering.recorder;
  const auto wide = [&](Input input) {
    return cast_view(recorder, lowering.input(input), ElementType::float32);
  };
  const auto by_head = [&](const View& view, int64_t count) {
    return reinterpret(recorder.dense(view),
                       {view.shape[0], view.shape[1], count, view.shape[2] / count});
  };
  const View queries = by_head(wide(query), heads.query);
  const View values = by_head(wide(value), heads.state);
  const int64_t batch = queries.shape[0];
  const Shape state_shape = {batch, heads.state, queries.shape[3], values.shape[3]};
  const View state = lowering.facts.has(past_state)
                         ? wide(past_state)
                         : uniform_view(recorder, ElementType::float32, state_shape, 0);
  const View gate = lowering.facts.has(decay)
                        ? by_head(lowering.call("Exp", {wide(decay)}), heads.state)
                        : View();
  const View rate = broadcast_to(wide(beta), {batch, queries.shape[1], heads.state});
  return {queries, by_head(wide(key), heads.key), values, recorder.dense(state),
          gate,    recorder.dense(rate)};
}

void lower_linear(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const HeadCounts heads = head_counts(lowering.facts);
  const std::vector<View> inputs = operands_of(lowering, heads);
  Shape shape = inputs[LinearAttention::value].shape;
  shape[2] = heads.output();
  std::vector<View> outputs = {
      recorder.allocate(ElementType::float32, shape),
      recorder.allocate(ElementType::float32, inputs[LinearAttention::state].shape),
      {}};
  if (lowering.facts.outputs.size() > 2) {
    outputs[2] = recorder.allocate(ElementType::float32, lowering.output_shape(2));
  }
  if (outputs[0].size() == 0) {
    outputs[1] = inputs[LinearAttention::state];
  } else {
    const float scale = lowering.attributes().real("scale", 0);
    const int64_t head_size = inputs[LinearAttention::key].shape[3];
    recorder.emit_many(LinearAttention{scale == 0 ? default_scale(head_size) : scale}, inputs,
                       outputs);
  }
  outputs[0] = reinterpret(outputs[0], lowering.output_shape());
  for (size_t index = 0; index < lowering.facts.outputs.size(); ++index) {
    lowering.results.push_back(cast_view(recorder, outputs[index], lowering.output_type(index)));
  }
}

/// With `state_window`, the state has a slot for each of the last few tokens, and zeros for those
/// that the call lacks. Only these tokens run with all their states kept.
void import_microsoft(Import& node) {
  Builder& builder = node.builder;
  const std::string rule = node.attributes.text("update_rule", "gated_delta");
  node.inputs.resize(beta + 1);
  node.inputs[decay] = rule.starts_with("gated") ? node.inputs[decay] : nullptr;
  node.inputs[beta] = rule.ends_with("delta") ? node.inputs[beta] : nullptr;
  node.attributes.set(microsoft_rules, int64_t{1});
  const int64_t window = speculation_depth(node.attributes, "state_window");
  if (window == 0) {
    node.results = delegate(node, "LinearAttention", node.inputs, node.attributes, 2);
    return;
  }
  const auto run = [&](int64_t start, int64_t end, Value* state, size_t outputs) {
    std::vector<Value*> inputs = node.inputs;
    for (const Input input : {query, key, value, decay, beta}) {
      inputs[input] =
          inputs[input] == nullptr ? nullptr : builder.slice(inputs[input], 1, start, end);
    }
    inputs[past_state] = state;
    return delegate(node, "LinearAttention", inputs, node.attributes, outputs);
  };
  Value* past = node.inputs[past_state];
  past = past == nullptr ? nullptr
                         : builder.add("Gather", {past, builder.scalar(ElementType::int64, -1)});
  const std::vector<Value*> early = run(0, -window, past, 2);
  const std::vector<Value*> late = run(-window, std::numeric_limits<int64_t>::max(), early[1], 3);
  Value* states = builder.add("Transpose", {late[2]}, {{"perm", Integers{1, 0, 2, 3, 4}}});
  Value* padded =
      builder.add("Pad", {states, builder.integers({window, 0, 0, 0, 0, 0, 0, 0, 0, 0})});
  node.results = {builder.add("Concat", {early[0], late[0]}, {{"axis", int64_t{1}}}),
                  builder.slice(padded, 0, -window)};
}

}  // namespace

constexpr auto linear_attention_table = std::to_array<Operator>({
    {.name = "LinearAttention",
     .min_inputs = 3,
     .max_inputs = 6,
     .max_outputs = 3,
     .attributes = "chunk_size kv_num_heads q_num_heads v_num_heads scale update_rule",
     .accepts = Accepts::floats,
     .import = drop_unread_outputs,
     .types = linear_types,
     .shape = linear_shape,
     .lower = lower_linear},
    {.name = "com.microsoft.LinearAttention",
     .min_inputs = 3,
     .max_inputs = 6,
     .max_outputs = 2,
     .attributes = "chunk_size kv_num_heads q_num_heads scale update_rule state_window",
     .import = import_microsoft},
});
extern constexpr OperatorTable linear_attention_operators = linear_attention_table;

}  // namespace tenon
