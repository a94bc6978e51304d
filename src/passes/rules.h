#pragma once

// The rewrites. Each states its preconditions where it is defined.

#include "passes/rewrite.h"

namespace tenon {

// fold.cpp
bool refresh_facts(Rewrite& rewrite);
bool fold_constants(Rewrite& rewrite);
bool fold_known_choice(Rewrite& rewrite);
bool collapse_size_arithmetic(Rewrite& rewrite);

// subgraphs.cpp
bool inline_known_branch(Rewrite& rewrite);
bool optimize_subgraphs(Rewrite& rewrite);

// views.cpp
bool recognize_matrix_transpose(Rewrite& rewrite);
bool fold_certain_comparison(Rewrite& rewrite);

// common_subexpressions.cpp
void eliminate_common_subexpressions(Graph& graph);

// activations.cpp
bool recognize_gelu(Rewrite& rewrite);
bool recognize_swish(Rewrite& rewrite);

// norms.cpp
bool recognize_norm(Rewrite& rewrite);
bool recognize_group_norm(Rewrite& rewrite);
bool fuse_into_group_norm(Rewrite& rewrite);
bool drop_casts_around_rows(Rewrite& rewrite);
bool fuse_into_norm(Rewrite& rewrite);

// softmax.cpp
bool recognize_softmax(Rewrite& rewrite);

// attention.cpp
bool recognize_attention(Rewrite& rewrite);

// attention_heads.cpp
bool share_repeated_heads(Rewrite& rewrite);
bool split_merged_heads(Rewrite& rewrite);

// quantized.cpp
bool recognize_quantized_gemm(Rewrite& rewrite);
/// True for a node that the rule above may take as a GEMM's weights.
bool dequantizes_weights(const Node& node, const Capabilities& capabilities);

// keep_quantized.cpp
bool keep_quantized(Rewrite& rewrite);
bool repeat_dequantize(Rewrite& rewrite);

// block_weights.cpp
bool recognize_block_weights(Rewrite& rewrite);
bool recognize_block_matmul(Rewrite& rewrite);
bool recognize_block_experts(Rewrite& rewrite);
bool dequantize_block_weights(Rewrite& rewrite);

// strided_gathers.cpp
bool recognize_strided_gather(Rewrite& rewrite);

// stay_on_device.cpp
bool stay_on_device(Rewrite& rewrite);

// tabulate_stft.cpp
bool tabulate_stft(Rewrite& rewrite);

// widen_halves.cpp
bool widen_halves(Rewrite& rewrite);
/// A float32 value as `type`, in such a way that the rule above lets readers keep the float32.
Value* narrow_lazily(Builder& builder, Value* wide, ElementType type);

// quantized.cpp
bool fuse_into_quantized_gemm(Rewrite& rewrite);

// epilogues.cpp
bool fuse_scale_into_gemm(Rewrite& rewrite);
bool fuse_sum_into_gemm(Rewrite& rewrite);
bool move_before_reshape(Rewrite& rewrite);
bool fuse_activation_into_gemm(Rewrite& rewrite);

// arrange_filters.cpp
bool arrange_transposed_filters(Rewrite& rewrite);

// align_channels.cpp
void align_channels(Graph& graph);

// merge_matmuls.cpp
void merge_matmuls(Graph& graph);

// unread_rows.cpp
void skip_unread_rows(Graph& graph);

// padded_tokens.cpp
bool skip_padded_tokens(Graph& graph, bool zeroes_outputs);

// settle_length.cpp
void settle_length(Graph& graph);

// elementwise.cpp
bool fuse_elementwise(Rewrite& rewrite);
bool inline_batch_norm(Rewrite& rewrite);

}  // namespace tenon
