#pragma once

#include <unordered_map>
#include <unordered_set>

#include "graph/graph.h"

namespace tenon {

/// Shows that a token which every mask hides, and which nothing reads by its position or weighs,
/// cannot reach an output. It follows where wrong values would go, if the matmuls gave them for
/// such tokens.
struct PaddingProof {
  /// Where such values lie in a tensor. The axes count from the end.
  struct Tokens {
    int64_t batch_axis = -3;
    int64_t token_axis = -2;
    /// Its node works row by row on [batch, tokens, channels], so it can leave those rows out.
    bool is_packed = false;

    bool lies_as(const Tokens& other) const {
      return batch_axis == other.batch_axis && token_axis == other.token_axis;
    }
  };

  std::unordered_map<const Value*, Tokens> spoiled;
  /// Those, and all that is computed from them.
  std::unordered_set<const Value*> followers;

  /// The proof holds in a run where the sizes in each of these lists are equal.
  Dims batch_sizes;
  Dims lengths;

  std::vector<Value*> masks;
  /// Of sums over the tokens.
  std::vector<Value*> weights;
  /// How many tokens are read by their position, at each end.
  int64_t first_read = 0;
  int64_t last_read = 0;
};

/// Nothing if a padded token may reach an output, or if nothing is masked. With `zeroes_outputs`,
/// it may reach its own row of [batch, tokens, channels].
std::optional<PaddingProof> prove_padding_unread(const Graph& graph, bool zeroes_outputs);

/// Whether a row input is the same for all the tokens.
bool is_shared_by_tokens(const Value* value);

}  // namespace tenon
