#include "passes/optimize.h"

#include "passes/rules.h"

namespace tenon {
namespace {

/// A half-precision product waits for the later round of folding. It may start an attention, which
/// rounds once as a whole where its parts round at every step.
bool fold_before_patterns(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  return !(is_operator(node, "MatMul") && is_half(node.output()->fact.type)) &&
         fold_constants(rewrite);
}

}  // namespace

void optimize(Graph& graph) {
  // Before folding, since the parts of a LogSoftmax lose what the whole keeps.
  apply_rules(graph, {recognize_softmax});
  apply_rules(graph, {inline_known_branch, optimize_subgraphs, refresh_facts, fold_before_patterns,
                      fold_known_choice, collapse_size_arithmetic});
  merge_twins(graph);
  // Large patterns go first, before the rules below take their parts away.
  apply_rules(graph, {recognize_gelu, recognize_swish, recognize_norm, recognize_attention});
  apply_rules(graph, {fold_constants, fuse_into_norm, fuse_scale_into_product,
                      fuse_sum_into_product, fuse_activation_into_product});
  apply_rules(graph, {fuse_elementwise});
}

}  // namespace tenon
