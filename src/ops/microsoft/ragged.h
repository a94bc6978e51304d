#pragma once

// Sequences of unequal lengths whose tokens are packed along one axis. Their offsets are known
// while a plan is made, so neighbours of one length run as one batch, and nothing is padded.

#include "ops/framework/lowering.h"

namespace tenon {

struct SequenceBatch {
  int64_t first_sequence;
  int64_t count;
  int64_t first_token;
  int64_t length;

  /// From [tokens, ...] to [count, length, ...]. What is left out stays so, here and below.
  View tokens_of(Recorder& recorder, const View& packed) const;
  /// From [sequences, ...] to [count, ...].
  View rows_of(const View& by_sequence) const;
};

/// Throws unless there is a sequence, and the offsets rise from 0 to `tokens`.
std::vector<SequenceBatch> batches_of(const Integers& offsets, int64_t tokens);

/// From [count, length, ...] to [tokens, ...].
View pack_tokens(Recorder& recorder, const View& batch);

/// Along the first axis.
View join_batches(const Lowering& lowering, const std::vector<View>& parts);

/// The first `count` tokens of [rows, length, width], and zeros for those that it lacks.
View first_tokens(const Lowering& lowering, const View& batch, int64_t count);

}  // namespace tenon
