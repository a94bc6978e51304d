#include "passes/optimize.h"

#include "passes/rules.h"
#include "passes/simplify/fold_budget.h"

namespace tenon {
namespace {

/// Two kinds of node wait for the later round of folding. A half-precision product may start an
/// attention, which rounds once as a whole where its parts round at every step. Quantised weights
/// may go into a product as they are.
bool fold_before_patterns(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const bool waits = (is_operator(node, "MatMul") && is_half(node.output()->fact.type)) ||
                     (rewrite.abilities.multiplies_codes && dequantizes_weights(node));
  return !waits && fold_constants(rewrite);
}

bool recognize_products_of_codes(Rewrite& rewrite) {
  return (rewrite.abilities.multiplies_codes && recognize_quantized_product(rewrite)) ||
         (rewrite.abilities.multiplies_blocks && recognize_block_matmul(rewrite));
}

/// A residual waits, since it may have to stay float32 where its product need not.
bool fuse_constant_into_product(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  return is_operator(node, "Add") && std::ranges::any_of(node.inputs, &Value::is_constant) &&
         fuse_sum_into_product(rewrite);
}

}  // namespace

void optimize(Graph& graph, const Abilities& abilities, precision::Mixing* mixing) {
  const FoldBudget budget(graph);
  // Before folding, since the parts of a LogSoftmax lose what the whole keeps.
  apply_rules(graph, {recognize_softmax});
  apply_rules(graph,
              {inline_known_branch, optimize_subgraphs, refresh_facts, fold_before_patterns,
               fold_known_choice, collapse_size_arithmetic, recognize_matrix_transpose,
               fold_certain_comparison, recognize_products_of_codes},
              abilities, mixing);
  merge_twins(graph);
  if (abilities.replays_plans) {
    // A node on the host would cut the plan in two.
    apply_rules(graph, {tabulate_stft});
  }
  // Large patterns go first, before the rules below take their parts away.
  apply_rules(graph, {dequantize_block_weights, recognize_gelu, recognize_swish, recognize_norm,
                      recognize_group_norm, recognize_attention});
  if (mixing != nullptr) {
    // Scales and biases fold while they are float32. From here on it is as if the file were half.
    apply_rules(graph, {fold_constants, fuse_into_norm, fuse_into_quantized_product,
                        fuse_scale_into_product, fuse_constant_into_product});
    precision::mix(graph, *mixing);
  }
  if (abilities.widens_halves) {
    apply_rules(graph, {fold_constants, widen_halves});
  }
  if (abilities.merges_products) {
    // After the biases, which merge too, and before the activations, which would differ.
    apply_rules(graph, {fold_constants, fuse_scale_into_product, fuse_sum_into_product});
    merge_products(graph);
  }
  apply_rules(graph,
              {fold_constants, fuse_into_norm, fuse_into_quantized_product, fuse_scale_into_product,
               fuse_sum_into_product, fuse_activation_into_product, arrange_transposed_filters});
  apply_rules(graph, {fuse_elementwise});
  if (abilities.replays_plans) {
    settle_length(graph);
  }
}

}  // namespace tenon
