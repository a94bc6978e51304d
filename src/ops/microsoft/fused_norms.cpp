// The norms that ONNX Runtime's optimisers write. They expand into standard operators, so that a
// bias and a skip connection can move into the matmul in front.

#include "ops/framework/builder.h"
#include "ops/framework/expectations.h"
#include "ops/framework/formula.h"
#include "ops/framework/view_types.h"
#include "ops/quantized/quantized_import.h"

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

/// The sum of two halves may be beyond their range where its norm is not, so it is taken in
/// float32. One that is an output too keeps its type, and only a back end that widens anyway widens
/// it.
Value* skip_sum(const Import& node, size_t bias) {
  Builder& builder = node.builder;
  Value* biased = add_within_shape(builder, node.inputs[0], node.input(bias), "bias");
  const ElementType type = biased->fact.type;
  require_one_type(type, node.inputs[1]->fact.type);
  const bool widens = type == ElementType::float16 && node.outputs_read <= 3;
  const ElementType wide = widens ? ElementType::float32 : type;
  Value* sum = add_within_shape(builder, builder.cast(biased, wide),
                                builder.cast(node.inputs[1], wide), "skip");
  if (wide == ElementType::float16) {
    sum->producer->attributes.set(wide_sum_attribute, int64_t{1});
  }
  return sum;
}

/// A scale or a bias, which may be left out, in the type of `sum`.
Value* beside(const Import& node, size_t index, const Value* sum) {
  const bool is_widened = sum->fact.type != node.inputs[0]->fact.type;
  Value* given = node.input(index);
  return given != nullptr && is_widened ? node.builder.cast(given, sum->fact.type) : given;
}

void import_skip(Import& node) {
  Value* sum = skip_sum(node, 4);
  node.results =
      delegate(node, "LayerNormalization", {sum, beside(node, 2, sum), beside(node, 3, sum)},
               with_epsilon(node), node.outputs_read > 1 ? 3 : 1);
  node.results[0] = node.builder.cast(node.results[0], node.inputs[0]->fact.type);
  if (node.outputs_read > 1) {
    node.results.push_back(sum);
  }
}

void import_skip_simplified(Import& node) {
  Builder& builder = node.builder;
  Value* sum = skip_sum(node, 3);
  Value* norm = builder.add("RMSNormalization", {sum, beside(node, 2, sum)}, with_epsilon(node));
  node.results = {builder.cast(norm, node.inputs[0]->fact.type)};
  if (node.outputs_read > 1) {
    Value* inverse = inverse_root_mean_square(builder, sum, with_epsilon(node));
    Value* mean = builder.add(
        "Expand", {builder.scalar(inverse->fact.type, 0), builder.add("Shape", {inverse})});
    node.results.insert(node.results.end(), {mean, inverse, sum});
  }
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
    node.required(input);
  }
  if ((node.input(segment_ids) == nullptr) != (node.input(segment_table) == nullptr)) {
    reject("segment_ids and segment_embedding must come together");
  }
  Builder& builder = node.builder;
  Value* positions = node.input(position_ids);
  if (positions == nullptr) {
    positions = builder.add(
        "Range", {builder.scalar(ElementType::int64, 0), builder.size_along(node.inputs[ids], 1),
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

/// After the mask come a scale for each of the five tables, and then a zero point for each.
void import_quantized_embed(Import& node) {
  constexpr size_t tables = 5;
  constexpr size_t first_table = 2;
  constexpr size_t first_scale = 8;
  for (size_t table = 0; table < tables; ++table) {
    if (Value* quants = node.input(first_table + table)) {
      require_bytes(quants);
      node.inputs[first_table + table] =
          dequantize(node.builder, quants, node.required(first_scale + table),
                     node.input(first_scale + tables + table));
    }
  }
  node.inputs.resize(first_scale);
  import_embed(node);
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

/// The skip is an image, or has one value for each channel of each image.
void import_skip_group_norm(Import& node) {
  if (!node.attributes.flag("channels_last", true)) {
    fail(ErrorCode::not_implemented, "it needs channels_last, as in ONNX Runtime");
  }
  Builder& builder = node.builder;
  Value* skip = node.inputs[3];
  // Axes 1 and 2 are new if it has only two.
  Value* middle = builder.slice(builder.add("Shape", {skip}), 0, 1, -1);
  Value* padded = builder.add("Concat", {middle, builder.integers({1, 1})}, {{"axis", int64_t{0}}});
  Value* shape = builder.add(
      "Concat", {builder.integers({0}), builder.slice(padded, 0, 0, 2), builder.integers({-1})},
      {{"axis", int64_t{0}}});
  Value* biased = add_within_shape(builder, node.inputs[0], node.input(4), "bias");
  node.inputs[0] = add_within_shape(builder, biased, builder.add("Reshape", {skip, shape}), "skip");
  import_group_norm(node);
  node.results.push_back(node.inputs[0]);
}

}  // namespace

constexpr auto fused_norms_table = std::to_array<Operator>({
    {.name = "SimplifiedLayerNormalization",
     .min_inputs = 2,
     .max_inputs = 2,
     .max_outputs = 2,
     .attributes = "axis epsilon stash_type *",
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
    {.name = "com.microsoft.QEmbedLayerNormalization",
     .max_inputs = 18,
     .max_outputs = 2,
     .attributes = "epsilon",
     .import = import_quantized_embed},
    {.name = "com.microsoft.SkipGroupNorm",
     .min_inputs = 4,
     .max_inputs = 5,
     .max_outputs = 2,
     .attributes = "activation channels_last epsilon groups",
     .import = import_skip_group_norm},
    {.name = "com.microsoft.GroupNorm",
     .min_inputs = 3,
     .max_inputs = 3,
     .attributes = "activation channels_last epsilon groups",
     .import = import_group_norm},
});
extern constexpr OperatorTable fused_norms_operators = fused_norms_table;

}  // namespace tenon
