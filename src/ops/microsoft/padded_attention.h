#pragma once

// What com.microsoft's Attention and MultiHeadAttention share: the attributes scale, unidirectional
// and mask_filter_value, a padding mask in any of its forms, and an additive bias.
//
// A padding mask holds integers. With one axis it has each row's number of keys, and then either
// each row's first key or (in 2 * batch + 2 more numbers) nothing that matters here. Otherwise it
// is positive for the keys that count, and is [batch, keys], [batch, queries, keys], or [batch, 1,
// positions, positions] with room for all the keys.

#include "ops/framework/lowering.h"

namespace tenon {

/// `scores` is [batch, heads, queries, keys].
void check_padding_and_bias(const Inference& inference, size_t mask, size_t bias,
                            const Dims& scores);

/// How many tokens of a past with room for `capacity` are in use: all, unless the input `length`
/// says. The `fresh` tokens must then fit behind them.
Dim past_length(const Inference& inference, size_t length, const Dim& capacity, const Dim& fresh);

struct PaddedAttention {
  /// As heads, with the past in front of the keys and values.
  View query;
  View key;
  View value;
  /// Either may be left out.
  View padding_mask;
  View bias;
  /// How many of the keys come from a past. The first query stands after them.
  int64_t past_keys = 0;
};

/// The result, with its heads side by side.
View attend_padded(const Lowering& lowering, const PaddedAttention& inputs);

/// What the softmax is taken of.
View padded_scores(const Lowering& lowering, const PaddedAttention& inputs);

}  // namespace tenon
