#pragma once

// Operators with a state can report how their last or first few tokens changed it, so that a
// speculative decoder may take tokens back.

#include "ops/framework/lowering.h"

namespace tenon {

/// An attribute that says how many tokens.
inline int64_t speculation_depth(const Attributes& attributes, std::string_view name) {
  constexpr int64_t most = 8;
  const int64_t depth = attributes.integer(name, 0);
  if (depth < 0 || depth > most) {
    reject("{} is {}; it must be from 0 to {}", name, depth, most);
  }
  return depth;
}

/// [sequences, tokens, width], with zeros for the tokens beyond each sequence's count.
inline View only_captured(const Lowering& lowering, const View& updates, const View& counts) {
  Recorder& recorder = lowering.recorder;
  const std::vector<View> inputs = {updates, recorder.iota(updates.shape[1], 1, 3),
                                    recorder.reshape(counts, {counts.size(), 1, 1})};
  return recorder.map(inputs, [&](std::span<const Term> terms) {
    return select(terms[1] < cast(terms[2], ElementType::int64), terms[0], terms[0].constant(0));
  });
}

}  // namespace tenon
