#pragma once

#include "ops/core/builder.h"

namespace tenon {

/// All of com.microsoft.Attention after its projection.
struct SelfAttentionInputs {
  /// [batch, tokens, the queries, keys and values side by side], with the bias added.
  Value* projected = nullptr;
  Value* mask_index = nullptr;
  Value* past = nullptr;
  Value* attention_bias = nullptr;
  Value* past_sequence_length = nullptr;
};

/// Sets the results of `node`, whose attributes and outputs are those of com.microsoft.Attention.
void add_self_attention(Import& node, const SelfAttentionInputs& inputs);

}  // namespace tenon
