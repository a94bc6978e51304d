// The norms that ONNX Runtime's optimisers write. They expand into standard operators, so that a
// bias and a skip connection can move into the matmul in front.

#include "ops/framework/builder.h"
#include "ops/framework/expectations.h"
#include "ops/framework/view_types.h"

namespace tenon {
namespace {

Attributes with_epsilon(const Import& node) {
  return {{"epsilon", node.attributes.real("epsilon", 1e-12F)}};
}

/// 1 / sqrt(mean(x^2) + epsilon), which only training reads.
Value* inverse_root_mean_square(Builder& builder, Value* x, const Attributes& attributes) {
  const ElementType stash = element_type_from_onnx(attributes.integer("stash_type", 1));
  const ElementType type = stash == ElementType::float64 ? stash : working_type(x->fact.type);
  Value* wide = builder.cast(x, type);
  Value* axes = builder.axes_from(attributes.integer("axis", -1), x);
  Value* mean = builder.add("ReduceMean", {builder.add("Mul", {wide, wide}), axes});
  Value* epsilon = builder.scalar(type, attributes.real("epsilon", 1e-5F));
  Value* root = builder.add("Sqrt", {builder.add("Add", {mean, epsilon})});
  return builder.cast(builder.add("Reciprocal", {root}), stash);
}

void import_simplified(Import& node) {
  node.results = delegate(node, "RMSNormalization", node.inputs, node.attributes);
  if (node.outputs_read > 1) {
    node.results.push_back(inverse_root_mean_square(node.builder, node.inputs[0], node.attributes));
  }
}

Value* skip_sum(const Import& node, size_t bias) {
  Value* biased = add_within_shape(node.builder, node.inputs[0], node.input(bias), "bias");
  return add_within_shape(node.builder, biased, node.inputs[1], "skip");
}

void import_skip(Import& node) {
  Value* sum = skip_sum(node, 4);
  node.results = delegate(node, "LayerNormalization", {sum, node.inputs[2], node.input(3)},
                          with_epsilon(node), node.outputs_read > 1 ? 3 : 1);
  if (node.outputs_read > 1) {
    node.results.push_back(sum);
  }
}

void import_skip_simplified(Import& node) {
  Builder& builder = node.builder;
  Value* sum = skip_sum(node, 3);
  node.results = {builder.add("RMSNormalization", {sum, node.inputs[2]}, with_epsilon(node))};
  if (node.outputs_read > 1) {
    Value* inverse = inverse_root_mean_square(builder, sum, with_epsilon(node));
    Value* mean = builder.add(
        "Expand", {builder.scalar(inverse->fact.type, 0), builder.add("Shape", {inverse})});
    node.results.insert(node.results.end(), {mean, inverse, sum});
  }
}

Value* size_along(Builder& builder, Value* tensor, int axis) {
  return builder.add("Gather",
                     {builder.add("Shape", {tensor}), builder.scalar(ElementType::int64, axis)});
}

/// How many ones each row of the mask has. With no mask, it is 0.
Value* mask_index(Builder& builder, Value* ids, Value* mask) {
  constexpr ElementType int32 = ElementType::int32;
  Value* ones =
      mask == nullptr
          ? builder.add("Expand", {builder.scalar(int32, 0), builder.add("Shape", {ids})})
          : builder.cast(builder.add("Equal", {mask, builder.scalar(mask->fact.type, 1)}), int32);
  return builder.add("ReduceSum", {ones, builder.integers({1})}, {{"keepdims", int64_t{0}}});
}

void import_embed(Import& node) {
  enum Input : std::uint8_t {
    ids,
    segment_ids,
    word_table,
    position_table,
    segment_table,
    gamma,
    beta,
    mask,
    position_ids,
  };
  for (const Input input : {word_table, position_table, gamma, beta}) {
    if (node.input(input) == nullptr) {
      reject("input {} is missing", static_cast<int>(input));
    }
  }
  if ((node.input(segment_ids) == nullptr) != (node.input(segment_table) == nullptr)) {
    reject("segment_ids and segment_embedding must come together");
  }
  Builder& builder = node.builder;
  Value* positions = node.input(position_ids);
  if (positions == nullptr) {
    positions = builder.add(
        "Range", {builder.scalar(ElementType::int64, 0), size_along(builder, node.inputs[ids], 1),
                  builder.scalar(ElementType::int64, 1)});
  }
  const auto look_up = [&](Input table, Value* rows) {
    return rows == nullptr ? nullptr : builder.add("Gather", {node.inputs[table], rows});
  };
  Value* sum = builder.add(
      "Add", {look_up(word_table, node.inputs[ids]), look_up(position_table, positions)});
  sum = add_if_present(builder, sum, look_up(segment_table, node.input(segment_ids)));
  node.results = {builder.add("LayerNormalization", {sum, node.inputs[gamma], node.inputs[beta]},
                              with_epsilon(node)),
                  mask_index(builder, node.inputs[ids], node.input(mask)), sum};
}

void import_group_norm(Import& node) {
  const int64_t activation = node.attributes.required<int64_t>("activation");
  if (activation != 0 && activation != 1) {
    reject("activation is {}; it must be 0, for none, or 1, for SiLU", activation);
  }
  Builder& builder = node.builder;
  const auto reorder = [&](Value* image, const Integers& order) {
    const bool is_channels_last = node.attributes.flag("channels_last", true);
    return is_channels_last ? builder.add("Transpose", {image}, {{"perm", order}}) : image;
  };
  const ElementType type = node.inputs[0]->fact.type;
  const ElementType wide = node.inputs[1]->fact.type == type ? type : working_type(type);
  const auto operand = [&](size_t index) { return builder.cast(node.inputs[index], wide); };
  const Attributes attributes = {{"num_groups", positive_attribute(node.attributes, "groups")},
                                 {"epsilon", node.attributes.real("epsilon", 1e-5F)}};
  Value* image =
      delegate(node, "GroupNormalization",
               {reorder(operand(0), {0, 3, 1, 2}), operand(1), operand(2)}, attributes)[0];
  image = activation == 1 ? builder.add("Swish", {image}) : image;
  node.results = {reorder(builder.cast(image, type), {0, 2, 3, 1})};
}

}  // namespace

constexpr auto operators = std::to_array<Operator>({
    {.name = "SimplifiedLayerNormalization",
     .min_inputs = 2,
     .max_inputs = 2,
     .max_outputs = 2,
     .attributes = "axis epsilon stash_type",
     .import = import_simplified},
    {.name = "com.microsoft.SkipLayerNormalization",
     .min_inputs = 3,
     .max_inputs = 5,
     .max_outputs = 4,
     .attributes = "epsilon",
     .import = import_skip},
    {.name = "com.microsoft.SkipSimplifiedLayerNormalization",
     .min_inputs = 3,
     .max_inputs = 4,
     .max_outputs = 4,
     .attributes = "epsilon",
     .import = import_skip_simplified},
    {.name = "com.microsoft.EmbedLayerNormalization",
     .max_inputs = 9,
     .max_outputs = 3,
     .attributes = "epsilon mask_index_type",
     .import = import_embed},
    {.name = "com.microsoft.GroupNorm",
     .min_inputs = 3,
     .max_inputs = 3,
     .attributes = "activation channels_last epsilon groups",
     .import = import_group_norm},
});
extern constexpr OperatorTable fused_norms_operators = operators;

}  // namespace tenon
