// GatedDeltaNet: LinearAttention over packed tokens, with its gates and norms built in. Its states
// are [batch, heads, value head size, head size], which is the transpose of the standard's.

#include "ops/attention/heads.h"
#include "ops/framework/attribute_lists.h"
#include "ops/framework/expectations.h"
#include "ops/framework/view_types.h"
#include "ops/microsoft/ragged.h"
#include "ops/microsoft/speculation.h"

namespace tenon {
namespace {

enum Input : std::uint8_t {
  query,
  key,
  value,
  offsets,
  decay,
  beta,
  initial_state,
  log_rates,
  decay_bias,
  capture_count,
  is_capturing,
  input_count,
};

struct Sizes {
  /// The axes that count the tokens: one, or the batch and the length.
  Dims leading;
  Dim batch;
  Dim key_heads;
  Dim heads;
  Dim key_size;
  Dim value_size;
};

Sizes sizes_of(const Inference& inference) {
  const bool is_packed = !inference.has(key);
  const Dims& shape = inference.shape(query);
  const int64_t token_axes = inference.rank(query) - (is_packed ? 1 : 2);
  if (token_axes < 1 || token_axes > (inference.has(offsets) ? 1 : 2)) {
    reject("the query is {}, which has the wrong number of axes",
           inference.input(query).description());
  }
  Sizes sizes;
  sizes.leading.assign(shape.begin(), shape.begin() + token_axes);
  expect_rank(inference, initial_state, "initial_state", 4);
  expect_rank(inference, offsets, "cu_seqlens", 1);
  if (inference.has(offsets)) {
    sizes.batch = inference.shape(offsets)[0] - 1;
  } else {
    sizes.batch = token_axes == 2 ? shape[0] : inference.shape(initial_state)[0];
  }
  if (is_packed) {
    const Dims& state = inference.shape(initial_state);
    sizes.heads = state[1];
    sizes.value_size = state[2];
    sizes.key_size = state[3];
    const Dim rest = shape.back() - sizes.heads * sizes.value_size;
    sizes.key_heads = floor_div(rest, max(sizes.key_size * 2, 1));
    if (known_to_differ(sizes.key_heads * sizes.key_size * 2, rest)) {
      reject("the query {} does not hold the heads of the state {}", to_string(shape),
             to_string(state));
    }
    return sizes;
  }
  Dims values = sizes.leading;
  values.insert(values.end(), {any_size(), any_size()});
  expect_shape(inference, key, "the key", shape);
  expect_shape(inference, value, "the value", values);
  sizes.key_heads = shape[token_axes];
  sizes.key_size = shape.back();
  sizes.heads = inference.shape(value)[token_axes];
  sizes.value_size = inference.shape(value).back();
  return sizes;
}

void delta_types(Inference& inference) {
  expect_one_type(inference, {query, key, value});
  inference.set_type(inference.input(query).type);
  inference.set_type(ElementType::float32, 1);
  inference.set_type(ElementType::float32, 2);
}

bool has_decay(const Inference& inference) {
  return inference.attributes.text("update_rule", "gated_delta").starts_with("gated");
}

/// How many decays a head has for each token.
Dim decays_of_a_head(const Inference& inference, const Sizes& sizes) {
  const bool is_by_channel =
      inference.has(decay) && inference.rank(decay) == std::ssize(sizes.leading) + 2;
  return is_by_channel ? sizes.key_size : 1;
}

void delta_shape(Inference& inference) {
  const Sizes sizes = sizes_of(inference);
  if (sizes.key_heads.is_constant() && sizes.key_heads.value() < 1) {
    reject("it has no heads of keys");
  }
  const Dims state = {sizes.batch, sizes.heads, sizes.value_size, sizes.key_size};
  expect_shape(inference, initial_state, "initial_state", state);
  Dims shape = sizes.leading;
  shape.push_back(sizes.heads);
  expect_shape(inference, beta, "beta", shape);
  const bool is_by_channel = inference.has(decay) && inference.rank(decay) > std::ssize(shape);
  shape.push_back(sizes.key_size);
  expect_shape(inference, decay, "decay", {shape.begin(), shape.end() - (is_by_channel ? 0 : 1)});
  shape.back() = sizes.value_size;
  inference.set_shape(shape);
  inference.set_shape(state, 1);
  const Dim width = sizes.heads * (decays_of_a_head(inference, sizes) + sizes.value_size) +
                    sizes.key_heads * sizes.key_size;
  inference.set_shape(
      {sizes.batch, width * speculation_depth(inference.attributes, "state_update_capacity")}, 2);
}

/// All are float32 [tokens, heads, size], or left out.
struct Operands {
  View query;
  View key;
  View value;
  View decay;
  View beta;
};

View to_unit_length(const Lowering& lowering, const View& heads) {
  // Kimi's form of the layer has its own.
  const std::string gate(lowering.attributes().text("gate_activation", ""));
  const double epsilon = gate == "sigmoid" || gate == "kda" ? 1e-6 : 1e-12;
  const auto size = static_cast<double>(heads.extent(-1));
  const View scale =
      uniform_view(lowering.recorder, heads.type, {heads.extent(-1)}, 1 / std::sqrt(size));
  return lowering.call("RMSNormalization", {heads, scale},
                       {{"epsilon", static_cast<float>(epsilon / size)}});
}

View activated_decay(const Lowering& lowering, const View& raw) {
  const size_t activation = choice_attribute<size_t>(
      lowering.attributes(), "gate_activation", {"none", "softplus", "qwen", "sigmoid", "kda"});
  if (activation == 0) {
    return raw;
  }
  const auto by_head = [&](Input input) {
    return lowering.call("Reshape", {lowering.input(input), Integers{raw.shape[1], -1}});
  };
  const View rates = lowering.call("Exp", {by_head(log_rates)});
  const View sum = lowering.call("Add", {raw, by_head(decay_bias)});
  if (activation <= 2) {
    return lowering.call("Mul", {lowering.call("Softplus", {sum}), lowering.call("Neg", {rates})});
  }
  return lowering.recorder.map({sum, rates}, [&](std::span<const Term> terms) {
    return apply(Opcode::sigmoid, terms[0] * terms[1]) *
           lowering.attributes().real("gate_lower_bound", -5);
  });
}

Operands operands_of(const Lowering& lowering, const Sizes& sizes) {
  Recorder& recorder = lowering.recorder;
  const Attributes& attributes = lowering.attributes();
  const int64_t tokens = product(sizes.leading).value();
  const auto as_heads = [&](const View& view, const Dim& heads, const Dim& size) {
    return view.is_present() ? recorder.reshape(cast_view(recorder, view, ElementType::float32),
                                                {tokens, heads.value(), size.value()})
                             : view;
  };
  const auto part = [&](Input input, const Dim& heads, const Dim& size) {
    const bool is_packed = !lowering.facts.has(key);
    const View given = lowering.input(is_packed ? query : input);
    const int64_t start = input * (sizes.key_heads * sizes.key_size).value();
    return as_heads(
        is_packed ? slice(given, given.rank() - 1, start, (heads * size).value()) : given, heads,
        size);
  };
  Operands all{part(query, sizes.key_heads, sizes.key_size),
               part(key, sizes.key_heads, sizes.key_size),
               part(value, sizes.heads, sizes.value_size),
               {},
               {}};
  if (attributes.flag("qk_l2_norm")) {
    all.query = to_unit_length(lowering, all.query);
    all.key = to_unit_length(lowering, all.key);
  }
  if (has_decay(lowering.facts) && lowering.facts.has(decay)) {
    all.decay = activated_decay(lowering, as_heads(lowering.input(decay), sizes.heads,
                                                   decays_of_a_head(lowering.facts, sizes)));
  }
  if (attributes.text("update_rule", "gated_delta").ends_with("delta") &&
      lowering.facts.has(beta)) {
    all.beta = as_heads(lowering.input(beta), sizes.heads, 1);
    const bool squashes =
        choice_attribute<bool>(attributes, "beta_activation", {"none", "sigmoid"});
    all.beta = squashes ? lowering.call("Sigmoid", {all.beta}) : all.beta;
  }
  return all;
}

/// The operands have a batch axis in front. The states go in and come out in the standard's order.
std::vector<View> recur(const Lowering& lowering, const Operands& batch, const View& state,
                        size_t outputs) {
  const auto flat = [&](const View& view) {
    return view.is_present() ? lowering.recorder.reshape(view, {view.shape[0], view.shape[1],
                                                                view.shape[2] * view.shape[3]})
                             : view;
  };
  Attributes attributes = lowering.attributes();
  attributes.set("q_num_heads", batch.key.shape[2]);
  attributes.set("kv_num_heads", batch.key.shape[2]);
  attributes.set("v_num_heads", batch.value.shape[2]);
  return lowering.call_many("LinearAttention",
                            {flat(batch.query), flat(batch.key), flat(batch.value), state,
                             flat(batch.decay), flat(batch.beta)},
                            attributes, outputs);
}

Operands changed(const Operands& operands, FunctionRef<View(const View&)> change) {
  const auto part = [&](const View& view) { return view.is_present() ? change(view) : view; };
  return {part(operands.query), part(operands.key), part(operands.value), part(operands.decay),
          part(operands.beta)};
}

/// For the first `capacity` tokens: all their gates, then their keys, then what each key added.
View transitions(const Lowering& lowering, const Operands& batch, const View& state,
                 int64_t capacity) {
  Recorder& recorder = lowering.recorder;
  const int64_t count = std::min(capacity, batch.key.shape[1]);
  const Operands first = changed(batch, [&](const View& view) { return slice(view, 1, 0, count); });
  const Shape& shape = first.value.shape;
  const int64_t key_size = first.key.shape[3];
  const View gates = first.decay.is_present() ? lowering.call("Exp", {first.decay})
                                              : uniform_view(recorder, ElementType::float32,
                                                             {shape[0], count, shape[2], 1}, 1);
  View deltas = first.value;
  if (first.beta.is_present()) {
    const View start = recorder.reshape(state, {shape[0], 1, shape[2], key_size, shape[3]});
    const View states = lowering.call("Concat", {start, recur(lowering, first, state, 3)[2]},
                                      {{"axis", int64_t{1}}});
    const Shape shared = {shape[0], count, first.key.shape[2], shape[2] / first.key.shape[2],
                          key_size};
    const View keys = broadcast_to(
        recorder.reshape(first.key, {shape[0], count, shared[2], 1, key_size}), shared);
    const View probes = lowering.call(
        "Mul", {recorder.reshape(keys, {shape[0], count, shape[2], key_size}), gates});
    const View recalled =
        lowering.call("MatMul", {recorder.reshape(probes, {shape[0], count, shape[2], 1, key_size}),
                                 slice(states, 1, 0, count)});
    deltas = lowering.call(
        "Mul", {lowering.call("Sub", {deltas, recorder.reshape(recalled, shape)}), first.beta});
  }
  std::vector<Argument> parts;
  for (const View& part : {gates, first.key, deltas}) {
    const int64_t width = part.shape[2] * part.shape[3];
    const View rows =
        first_tokens(lowering, recorder.reshape(part, {shape[0], count, width}), capacity);
    parts.emplace_back(recorder.reshape(rows, {shape[0], capacity * width}));
  }
  return lowering.call("Concat", parts, {{"axis", int64_t{1}}});
}

std::vector<SequenceBatch> batches_in(const Lowering& lowering, const Sizes& sizes) {
  const int64_t tokens = product(sizes.leading).value();
  const int64_t count = sizes.batch.value();
  if (lowering.facts.has(offsets)) {
    return batches_of(lowering.integers(offsets), tokens);
  }
  if (count == 0 || tokens % count != 0) {
    reject("its {} tokens do not make {} sequences of one length", tokens, count);
  }
  return {{0, count, 0, tokens / count}};
}

void lower_delta(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const Sizes sizes = sizes_of(lowering.facts);
  const Operands packed = operands_of(lowering, sizes);
  const Shape state_shape =
      as_constants({sizes.batch, sizes.heads, sizes.key_size, sizes.value_size}).value();
  const View states = lowering.facts.has(initial_state)
                          ? transpose_matrices(lowering.input(initial_state))
                          : uniform_view(recorder, ElementType::float32, state_shape, 0);
  const bool captures = lowering.facts.outputs.size() > 2;
  const int64_t capacity = lowering.attributes().integer("state_update_capacity", 0);
  std::vector<View> outputs;
  std::vector<View> finals;
  std::vector<View> updates;
  for (const SequenceBatch& batch : batches_in(lowering, sizes)) {
    const Operands own =
        changed(packed, [&](const View& view) { return batch.tokens_of(recorder, view); });
    const std::vector<View> results = recur(lowering, own, batch.rows_of(states), 2);
    outputs.push_back(pack_tokens(recorder, results[0]));
    finals.push_back(transpose_matrices(results[1]));
    updates.push_back(captures ? transitions(lowering, own, batch.rows_of(states), capacity)
                               : View());
  }
  const View output = cast_view(recorder, join_batches(lowering, outputs), lowering.output_type());
  lowering.results = {recorder.reshape(output, lowering.output_shape()),
                      join_batches(lowering, finals)};
  if (!captures) {
    return;
  }
  View all = join_batches(lowering, updates);
  if (lowering.facts.has(is_capturing)) {
    const View is_on = cast_view(recorder, lowering.input(is_capturing), ElementType::boolean);
    all = lowering.call("Where", {is_on, all, uniform_view(recorder, all.type, {}, 0)});
  }
  lowering.results.push_back(all);
}

}  // namespace

constexpr auto gated_delta_net_table = std::to_array<Operator>({
    {.name = "com.microsoft.GatedDeltaNet",
     .max_inputs = input_count,
     .max_outputs = 3,
     .attributes = "update_rule scale chunk_size qk_l2_norm gate_activation gate_lower_bound "
                   "beta_activation state_update_capacity",
     .accepts = Accepts::floats,
     .shape_inputs = 1U << offsets,
     .import = drop_unread_outputs,
     .types = delta_types,
     .shape = delta_shape,
     .lower = lower_delta},
});
extern constexpr OperatorTable gated_delta_net_operators = gated_delta_net_table;

}  // namespace tenon
