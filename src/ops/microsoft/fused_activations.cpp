// com.microsoft's forms of GELU, and its sums with a bias. They expand into standard operators,
// which rewrites then move into the matmul in front.

#include "ops/framework/builder.h"

namespace tenon {
namespace {

void import_gelu(Import& node, const char* approximation) {
  Value* x = add_within_shape(node.builder, node.inputs[0], node.input(1), "bias");
  node.results = {node.builder.add("Gelu", {x}, {{"approximate", std::string(approximation)}})};
}

void import_quick_gelu(Import& node) {
  const float alpha = node.attributes.real("alpha", 1.702F);
  node.results = {node.builder.add("Swish", node.inputs, {{"alpha", alpha}})};
}

void import_gemm_gelu(Import& node) {
  node.inputs = {node.builder.add("MatMul", {node.inputs[0], node.inputs[1]}), node.input(2)};
  import_gelu(node, "tanh");
}

/// The first half of the biased input, times the GELU of the second.
void import_split_gelu(Import& node) {
  Value* sum = add_within_shape(node.builder, node.inputs[0], node.inputs[1], "bias");
  const std::vector<Value*> halves = delegate(node, "Split", {sum}, {{"axis", int64_t{-1}}}, 2);
  node.results = delegate(node, "GeGLU", {halves[1], halves[0]}, {});
}

void import_bias_add(Import& node) {
  Value* biased = add_within_shape(node.builder, node.inputs[0], node.inputs[1], "bias");
  node.results = {add_within_shape(node.builder, biased, node.inputs[2], "skip")};
}

}  // namespace

constexpr auto fused_activations_table = std::to_array<Operator>({
    {.name = "com.microsoft.Gelu", .import = [](Import& node) { import_gelu(node, "none"); }},
    {.name = "com.microsoft.BiasGelu",
     .min_inputs = 2,
     .max_inputs = 2,
     .import = [](Import& node) { import_gelu(node, "none"); }},
    {.name = "com.microsoft.FastGelu",
     .max_inputs = 2,
     .import = [](Import& node) { import_gelu(node, "tanh"); }},
    {.name = "com.microsoft.QuickGelu", .attributes = "alpha", .import = import_quick_gelu},
    {.name = "com.microsoft.GemmFastGelu",
     .min_inputs = 2,
     .max_inputs = 3,
     .import = import_gemm_gelu},
    {.name = "com.microsoft.BiasSplitGelu",
     .min_inputs = 2,
     .max_inputs = 2,
     .import = import_split_gelu},
    {.name = "com.microsoft.BiasAdd", .min_inputs = 3, .max_inputs = 3, .import = import_bias_add},
});
extern constexpr OperatorTable fused_activations_operators = fused_activations_table;

}  // namespace tenon
