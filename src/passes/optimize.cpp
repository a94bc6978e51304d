#include "passes/optimize.h"

#include "passes/rules.h"
#include "passes/simplify/fold_budget.h"

namespace tenon {
namespace {

/// Two kinds of node wait for the later round of folding. A half-precision GEMM may start an
/// attention, which rounds once as a whole where its parts round at every step. Quantised weights
/// may go into a GEMM as they are.
bool fold_before_patterns(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const bool waits = (is_operator(node, "MatMul") && is_half(node.output()->fact.type)) ||
                     dequantizes_weights(node, rewrite.capabilities);
  return (rewrite.capabilities.has_block_matmul && recognize_block_weights(rewrite)) ||
         (!waits && fold_constants(rewrite));
}

bool recognize_quantized_gemms(Rewrite& rewrite) {
  return (rewrite.capabilities.has_quantized_gemm && recognize_quantized_gemm(rewrite)) ||
         (rewrite.capabilities.has_block_matmul && recognize_block_matmul(rewrite)) ||
         (rewrite.capabilities.has_grouped_block_matmul && recognize_block_experts(rewrite));
}

/// A residual waits, since it may have to stay float32 where its GEMM need not.
bool fuse_constant_into_gemm(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  return is_operator(node, "Add") && std::ranges::any_of(node.inputs, &Value::is_constant) &&
         fuse_sum_into_gemm(rewrite);
}

}  // namespace

bool optimize(Graph& graph, const Capabilities& capabilities, precision::Mixing* mixing,
              bool zeroes_padding) {
  const FoldBudget budget(graph);
  // Before folding, since the parts of a LogSoftmax lose what the whole keeps.
  apply_rules(graph, {recognize_softmax});
  apply_rules(graph,
              {inline_known_branch, optimize_subgraphs, refresh_facts, fold_before_patterns,
               fold_known_choice, collapse_size_arithmetic, recognize_matrix_transpose,
               fold_certain_comparison, keep_quantized, recognize_quantized_gemms},
              capabilities, mixing);
  eliminate_common_subexpressions(graph);
  if (capabilities.replays_plans) {
    // A node on the host would cut the plan in two.
    apply_rules(graph, {tabulate_stft, stay_on_device});
  }
  // Large patterns go first, before the rules below take their parts away.
  apply_rules(graph,
              {dequantize_block_weights, recognize_gelu, recognize_swish, recognize_norm,
               recognize_group_norm, drop_casts_around_rows, recognize_attention},
              capabilities);
  if (capabilities.fuses_regions) {
    apply_rules(graph, {collapse_size_arithmetic, share_repeated_heads, split_merged_heads,
                        recognize_strided_gather});
    // The layers share what they add to their scores.
    eliminate_common_subexpressions(graph);
  }
  if (mixing != nullptr) {
    // Scales and biases fold while they are float32. From here on it is as if the file were half.
    apply_rules(graph, {fold_constants, fuse_into_norm, fuse_into_quantized_gemm,
                        fuse_scale_into_gemm, fuse_constant_into_gemm});
    precision::mix(graph, *mixing);
  }
  if (capabilities.widens_halves) {
    apply_rules(graph, {fold_constants, widen_halves});
  }
  if (capabilities.merges_matmuls) {
    // After the biases, which merge too, and before the activations, which would differ.
    apply_rules(graph, {fold_constants, fuse_scale_into_gemm, fuse_sum_into_gemm});
    merge_matmuls(graph);
  }
  apply_rules(graph, {fold_constants, fuse_into_norm, fuse_into_group_norm,
                      fuse_into_quantized_gemm, fuse_scale_into_gemm, fuse_sum_into_gemm,
                      fuse_activation_into_gemm, move_before_reshape, arrange_transposed_filters});
  if (capabilities.fuses_regions) {
    align_channels(graph);
  }
  if (capabilities.skips_rows) {
    // The layers share the sum of their bias and mask.
    eliminate_common_subexpressions(graph);
    skip_unread_rows(graph);
  }
  const bool skips_padding = capabilities.skips_rows && skip_padded_tokens(graph, zeroes_padding);
  apply_rules(graph, {repeat_dequantize}, capabilities);
  apply_rules(graph, {fuse_elementwise}, capabilities);

  if (capabilities.replays_plans) {
    settle_length(graph);
  }
  return skips_padding;
}

}  // namespace tenon
