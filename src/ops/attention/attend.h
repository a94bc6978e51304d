#pragma once

// How an operator emits the Attention primitive.

#include "ops/framework/recorder.h"

namespace tenon {

/// The inputs that primitives/attention.h describes, with any strides. The mask need only broadcast
/// to its shape, and the lengths may be int64.
struct AttentionOperands {
  View query;
  View key;
  View value;
  View mask{};
  View sinks{};
  View key_lengths{};
  View query_lengths{};
  View block_rows{};
  View block_columns{};
  /// With these, `key` and `value` are written to, so they must be the operator's own buffers.
  View new_key{};
  View new_value{};
  View row_keys{};
  View column_keys{};
};

/// The primitive's inputs, copied only where they do not lie as it asks.
std::vector<View> arrange(Recorder& recorder, const AttentionOperands& operands);

/// Returns [batch, heads, queries, value head size]. The heads lie innermost in memory, so joining
/// them afterwards is free.
View attend(Recorder& recorder, Attention attention, const AttentionOperands& operands);

}  // namespace tenon
