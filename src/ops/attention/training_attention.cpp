// Attention with dropout and a gradient. A model gives a seed in place of the dropout's keys.

#include "ops/attention/training_attention.h"

#include "ops/attention/attend.h"
#include "ops/autodiff/backward.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"
#include "ops/linalg/matmul.h"
#include "ops/random/dropout.h"

namespace tenon {
namespace {

using Input = TrainingAttention;

Attention primitive_of(const Attributes& attributes) {
  return {.scale = attributes.required<float>("scale"),
          .mask_hides_keys = true,
          .keys_after = attributes.flag("is_causal") ? 0 : Attention::unbounded,
          .dropout_ratio = attributes.real("ratio", 0)};
}

Value* size_of_axes(Builder& builder, Value* value, int64_t first, int64_t end) {
  return builder.add("Shape", {value}, {{"start", first}, {"end", end}});
}

void import_attention(Import& node) {
  check_dropout_ratio(primitive_of(node.attributes).dropout_ratio);
  Builder& builder = node.builder;
  Value* seed = node.input(Input::row_keys);
  node.inputs.resize(Input::input_count);
  if (seed != nullptr) {
    Value* scores = builder.add("Concat",
                                {size_of_axes(builder, node.inputs[Input::query], 0, 3),
                                 size_of_axes(builder, node.inputs[Input::key], 2, 3)},
                                {{"axis", int64_t{0}}});
    const DropoutKeys keys =
        add_dropout_keys(builder, scores, seed, node.attributes.required<int64_t>("site"));
    node.inputs[Input::row_keys] = keys.rows;
    node.inputs[Input::column_keys] = keys.columns;
  }
  // So that the layers of a model are planned once.
  node.attributes.erase("site");
  node.output_count = 2;
}

void attention_types(Inference& inference) {
  const ElementType type = inference.input(Input::query).type;
  expect_one_type(inference, {Input::query, Input::key, Input::value, Input::mask});
  inference.set_type(type);
  inference.set_type(working_type(type), 1);
}

void attention_shape(Inference& inference) {
  const Dims& query = inference.shape(Input::query);
  const Dims& key = inference.shape(Input::key);
  if (query.size() != 4 || key.size() != 4 || query[3] == 0) {
    reject("its inputs must be [batch, heads, positions, head size], with a head size above 0");
  }
  const Dims expected = {query[0], query[1], key[2], query[3]};
  expect_shape(inference, Input::key, "key", expected);
  expect_shape(inference, Input::value, "value", expected);
  expect_broadcast_to(inference, Input::mask, "mask", {query[0], query[1], query[2], key[2]});
  inference.set_shape(query);
  inference.set_shape({query[0], query[1], query[2]}, 1);
}

/// Rows of 16-byte pieces, copied only if they do not lie so.
View as_whole_rows(Recorder& recorder, const View& view) {
  const auto is_aligned = [&](int64_t count) { return count * width_of(view.type) % 16 == 0; };
  const bool fits = view.stride(-1) == 1 && is_aligned(view.offset) &&
                    std::ranges::all_of(std::span(view.strides).first(3), is_aligned);
  if (fits) {
    return view;
  }
  View copy = recorder.allocate(view.type, view.shape);
  recorder.copy(view, copy);
  return copy;
}

/// The heads lie side by side, as the matmul after them wants.
View allocate_heads(Recorder& recorder, const View& like) {
  return recorder.allocate(like.type, like.shape, {0, 2, 1, 3});
}

std::vector<View> arrange_inputs(const Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  return arrange(recorder, {.query = as_whole_rows(recorder, lowering.input(Input::query)),
                            .key = as_whole_rows(recorder, lowering.input(Input::key)),
                            .value = as_whole_rows(recorder, lowering.input(Input::value)),
                            .mask = lowering.input(Input::mask),
                            .row_keys = lowering.input(Input::row_keys),
                            .column_keys = lowering.input(Input::column_keys)});
}

void lower_attention(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const std::vector<View> inputs = arrange_inputs(lowering);
  lowering.results = {allocate_heads(recorder, inputs[Input::query]),
                      recorder.allocate(lowering.output_type(1), lowering.output_shape(1))};
  recorder.emit_many(primitive_of(lowering.attributes()), inputs, lowering.results);
}

void attention_gradient(Backward& backward) {
  if (backward.wants(Input::mask)) {
    backward.differentiate_as([&](const std::vector<Value*>& inputs) {
      return expand_attention(backward.builder, inputs, backward.attributes());
    });
    return;
  }
  std::vector<Value*> inputs = backward.node.inputs;
  inputs.insert(inputs.end(),
                {backward.node.outputs[0], backward.node.outputs[1], backward.gradient()});
  const Node& node = backward.builder.add_node(*find_operator("AttentionGradient"), inputs,
                                               backward.attributes(), 3);
  std::ranges::copy(node.outputs, backward.results.begin());
}

void gradient_shape(Inference& inference) {
  for (const size_t input : {Input::query, Input::key, Input::value}) {
    inference.set_shape(inference.shape(input), input);
  }
}

void lower_gradient(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  std::vector<View> inputs = arrange_inputs(lowering);
  inputs.insert(inputs.end(), {as_whole_rows(recorder, lowering.input(Input::result)),
                               recorder.dense(lowering.input(Input::log_sums)),
                               as_whole_rows(recorder, lowering.input(Input::result_gradient))});
  for (const size_t input : {Input::query, Input::key, Input::value}) {
    lowering.results.push_back(allocate_heads(recorder, inputs[input]));
  }
  recorder.emit_many(AttentionGradient{primitive_of(lowering.attributes())}, inputs,
                     lowering.results);
}

/// 0 where a query sees a key, and `hidden` elsewhere.
Value* add_causal_mask(Builder& builder, Value* scores, Value* hidden) {
  Value* square = builder.add("Expand", {hidden, size_of_axes(builder, scores, 2, 4)});
  return builder.add("Trilu", {square, builder.scalar(ElementType::int64, 1)});
}

}  // namespace

Value* expand_attention(Builder& builder, const std::vector<Value*>& inputs,
                        const Attributes& attributes, float softcap) {
  const Attention attention = primitive_of(attributes);
  const ElementType type = inputs[Input::query]->fact.type;
  const ElementType wide = working_type(type);
  Value* zero = builder.scalar(wide, 0);
  Value* hidden = builder.scalar(wide, -std::numeric_limits<double>::infinity());
  Attributes transposed;
  transposed.set(transpose_right_attribute, int64_t{1});
  // A float16 matmul may overflow before it is scaled.
  const ElementType product_type = type == ElementType::float16 ? wide : type;
  Value* products = builder.add("MatMul",
                                {builder.cast(inputs[Input::query], product_type),
                                 builder.cast(inputs[Input::key], product_type)},
                                transposed);
  Value* scores =
      builder.add("Mul", {builder.cast(products, wide), builder.scalar(wide, attention.scale)});
  if (softcap != 0) {
    Value* cap = builder.scalar(wide, softcap);
    scores = builder.add("Mul", {builder.add("Tanh", {builder.add("Div", {scores, cap})}), cap});
  }

  Value* mask = attention.is_causal() ? add_causal_mask(builder, products, hidden) : nullptr;
  Value* is_blind = nullptr;
  if (inputs[Input::mask] != nullptr) {
    Value* given =
        builder.add("Expand", {builder.cast(inputs[Input::mask], wide), builder.integers({1})});
    mask = mask == nullptr ? given : builder.add("Add", {mask, given});
    // The softmax of a row that sees no key would be NaN, and its gradient too.
    is_blind =
        builder.add("Equal", {builder.add("ReduceMax", {mask, builder.integers({-1})}), hidden});
    mask = builder.add("Where", {is_blind, zero, mask});
  }
  Value* weights =
      builder.add("Softmax", {mask == nullptr ? scores : builder.add("Add", {scores, mask})});
  if (inputs[Input::row_keys] != nullptr) {
    weights = add_dropout(builder, weights, {inputs[Input::row_keys], inputs[Input::column_keys]},
                          attention.dropout_ratio);
  }
  Value* result = builder.add("MatMul", {builder.cast(weights, type), inputs[Input::value]});
  return is_blind == nullptr ? result
                             : builder.add("Where", {is_blind, builder.scalar(type, 0), result});
}

constexpr auto training_attention_table = std::to_array<Operator>({
    {.name = training_attention_operator,
     .min_inputs = 3,
     .max_inputs = 5,
     .attributes = "is_causal ratio scale site",
     .accepts = Accepts::floats,
     .internal = true,
     .import = import_attention,
     .types = attention_types,
     .shape = attention_shape,
     .lower = lower_attention,
     .gradient = attention_gradient},
    {.name = "AttentionGradient",
     .internal = true,
     .shape = gradient_shape,
     .lower = lower_gradient},
});
extern constexpr OperatorTable training_attention_operators = training_attention_table;

}  // namespace tenon
