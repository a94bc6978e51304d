// The gates and gated norms of hybrid language models. They expand into standard operators, which
// work in float32 wherever ONNX Runtime's kernels do.

#include "ops/framework/attribute_lists.h"
#include "ops/framework/quantity.h"
#include "ops/framework/view_types.h"

namespace tenon {
namespace {

Quantity stored(Import& node, size_t index) {
  return {&node.builder, node.required(index)};
}

Quantity wide(Import& node, size_t index) {
  return stored(node, index).cast(working_type(node.inputs[0]->fact.type));
}

Value* narrowed(const Import& node, Quantity result) {
  return result.cast(node.inputs[0]->fact.type).value;
}

/// Over the last axis, with no scale.
Quantity unit_root_mean_square(const Import& node, Quantity x) {
  const Attributes attributes = {{"epsilon", node.attributes.real("epsilon", 1e-5F)}};
  return {x.builder,
          x.builder->add("RMSNormalization", {x.value, x.constant(1).value}, attributes)};
}

void import_gated_add(Import& node) {
  Quantity gate = stored(node, 2);
  if (node.input(3) != nullptr) {
    gate = gate.with("MatMul", stored(node, 3)).through("Sigmoid");
  }
  node.results = {
      add_within_shape(node.builder, node.inputs[0], (stored(node, 1) * gate).value, "Y")};
}

/// The last axis holds several heads, each as wide as the scale.
void import_gated_norm(Import& node) {
  Builder& builder = node.builder;
  const size_t activation =
      choice_attribute<size_t>(node.attributes, "activation", {"silu", "swish", "sigmoid"});
  Value* by_head =
      builder.add("Concat", {builder.integers({-1}), builder.add("Shape", {node.inputs[1]})},
                  {{"axis", int64_t{0}}});
  Value* norm =
      builder.add("RMSNormalization",
                  {builder.add("Reshape", {wide(node, 0).value, by_head}), wide(node, 1).value},
                  {{"epsilon", node.attributes.real("epsilon", 1e-5F)}});
  const Quantity rows{&builder,
                      builder.add("Reshape", {norm, builder.add("Shape", {node.inputs[0]})})};
  node.results = {
      narrowed(node, rows * wide(node, 2).through(activation == 2 ? "Sigmoid" : "Swish"))};
}

void import_attention_gate(Import& node) {
  node.results = {
      narrowed(node, (wide(node, 0) + wide(node, 1)).through("Softplus") * wide(node, 2))};
  if (node.outputs_read > 1) {
    node.results.push_back(stored(node, 3).through("Sigmoid").value);
  }
}

void import_scaled_silu(Import& node) {
  const Quantity x = wide(node, 0);
  const Quantity scaled =
      node.input(1) != nullptr ? x * wide(node, 1) : x * node.attributes.real("alpha", 1);
  node.results = {node.builder.add("Swish", {narrowed(node, scaled)})};
}

/// The keys and queries are [batch, tokens, streams, width], and the streams share the value.
void import_engram_gate(Import& node) {
  enum Input : std::uint8_t { key, query, value, key_scale, query_scale, result_scale };
  Builder& builder = node.builder;
  const Quantity products = unit_root_mean_square(node, wide(node, key)) * wide(node, key_scale) *
                            unit_root_mean_square(node, wide(node, query)) *
                            wide(node, query_scale);
  const Quantity width =
      Quantity{&builder, builder.size_along(node.inputs[key], -1)}.cast(products.value->fact.type);
  const Quantity dot =
      products.with("ReduceSum", {&builder, builder.integers({-1})}) / width.root();
  const Quantity size = dot.through("Abs").with("Max", dot.constant(1e-6)).root();
  const Quantity gate = (dot.through("Sign") * size).through("Sigmoid");
  const Quantity gated =
      gate * wide(node, value).with("Unsqueeze", {&builder, builder.integers({-2})});
  node.results = {narrowed(node, gated)};
  if (node.outputs_read > 1) {
    node.results.push_back(
        narrowed(node, unit_root_mean_square(node, gated) * wide(node, result_scale)));
  }
}

}  // namespace

constexpr auto gates_table = std::to_array<Operator>({
    {.name = "com.microsoft.GatedAdd",
     .min_inputs = 3,
     .max_inputs = 4,
     .import = import_gated_add},
    {.name = "com.microsoft.GatedRMSNorm",
     .min_inputs = 3,
     .max_inputs = 3,
     .attributes = "activation epsilon",
     .import = import_gated_norm},
    {.name = "com.microsoft.LinearAttentionGate",
     .min_inputs = 3,
     .max_inputs = 4,
     .max_outputs = 2,
     .import = import_attention_gate},
    {.name = "com.microsoft.ScaledSiLU",
     .max_inputs = 2,
     .attributes = "alpha",
     .import = import_scaled_silu},
    {.name = "com.microsoft.EngramGate",
     .min_inputs = 5,
     .max_inputs = 6,
     .max_outputs = 2,
     .attributes = "epsilon",
     .import = import_engram_gate},
});
extern constexpr OperatorTable gates_operators = gates_table;

}  // namespace tenon
