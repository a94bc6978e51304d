#pragma once

// Where two scores are nearly equal, rounding decides their order in a TopK, an ArgMax or an
// ArgMin, and all that follows may differ with no fault anywhere.

#include "tools/diagnose/watched_run.h"

namespace tenon {

/// Which of a node's outputs holds positions that its first input's values decide, if any does.
std::optional<size_t> ranking_output(const Origin& node);

/// A ranking node's first input and its positions, in one run.
struct Ranking {
  const Datum* scores;
  const Datum* positions;
};

/// True if the positions differ, the scores agree within `tolerance`, and their errors explain
/// each change of order.
bool differ_by_near_ties(const Ranking& found, const Ranking& expected, int64_t axis,
                         double tolerance);

}  // namespace tenon
