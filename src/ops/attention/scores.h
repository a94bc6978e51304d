#pragma once

// Attention in steps, for operators that hand the score matrix out. Scores are [batch, heads,
// queries, keys], and are never in a half type.

#include "ops/attention/attend.h"
#include "ops/framework/lowering.h"

namespace tenon {

/// left x right for each head, where neighbouring heads of `left` share one of `right`.
View multiply_heads(const Lowering& lowering, const View& left, const View& right);

/// scale * query x key^T.
View scaled_scores(const Lowering& lowering, const View& query, const View& key, float scale);

/// The scores plus the mask, with `hidden` for the keys that a query does not see.
View masked_scores(Recorder& recorder, const View& scores, const Attention& attention,
                   const AttentionOperands& operands, double hidden);

}  // namespace tenon
