#include "passes/optimize.h"

#include "passes/rules.h"

namespace tenon {

void optimize(Graph& graph) {
  // Before folding, since the parts of a LogSoftmax lose what the whole keeps.
  apply_rules(graph, {recognize_softmax});
  apply_rules(graph, {inline_known_branch, optimize_subgraphs, refresh_facts, fold_constants,
                      fold_known_choice, collapse_size_arithmetic});
  merge_twins(graph);
  // Large patterns go first, before the rules below take their parts away.
  apply_rules(graph, {recognize_gelu, recognize_swish, recognize_norm, recognize_attention});
  apply_rules(graph, {fold_constants, fuse_into_norm, fuse_scale_into_product,
                      fuse_sum_into_product, fuse_activation_into_product});
  apply_rules(graph, {fuse_elementwise});
}

}  // namespace tenon
