#pragma once

#include <cstdint>

namespace tenon {

/// The outputs of the operator that chooses the tokens of a padded batch which are worth computing.
/// The first three are empty if it keeps every token.
struct KeptTokens {
  enum Output : std::uint8_t {
    /// [1, kept]: where each lies among all the tokens.
    rows,
    /// [batch, tokens]: where each lies among the kept ones. A dropped one borrows the first of its
    /// own sequence, so that a NaN stays there.
    places,
    /// [batch]: where each sequence's kept tokens end.
    lengths,
    /// bool [batch, tokens, 1]: some query sees it. It is one true if the masks fit no such shape.
    is_seen,
    output_count,
  };
};

}  // namespace tenon
