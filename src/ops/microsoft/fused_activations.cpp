// com.microsoft's forms of GELU. They expand into standard operators, which rewrites then move into
// the matmul in front.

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

}  // namespace

constexpr auto operators = std::to_array<Operator>({
    {.name = "com.microsoft.Gelu", .import = [](Import& node) { import_gelu(node, "none"); }},
    {.name = "com.microsoft.BiasGelu",
     .min_inputs = 2,
     .max_inputs = 2,
     .import = [](Import& node) { import_gelu(node, "none"); }},
    {.name = "com.microsoft.FastGelu",
     .max_inputs = 2,
     .import = [](Import& node) { import_gelu(node, "tanh"); }},
    {.name = "com.microsoft.QuickGelu", .attributes = "alpha", .import = import_quick_gelu},
});
extern constexpr OperatorTable fused_activations_operators = operators;

}  // namespace tenon
