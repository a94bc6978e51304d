#pragma once

// Differentiation, as a rewrite: it adds ordinary nodes to a graph, so every back end and every
// fusion applies to them.

#include <span>

#include "graph/graph.h"

namespace tenon {

/// A value, and the gradient of the loss with respect to it.
struct Seed {
  Value* value;
  Value* gradient;
};

/// Appends the nodes that carry the seeds' gradients back to the sources, and returns one gradient
/// for each source. That is null if the source is, or if no seed depends on it. A gradient stops at
/// a source. It throws one error for all the nodes on the way that have no gradient.
std::vector<Value*> differentiate(Graph& graph, std::span<const Seed> seeds,
                                  std::span<Value* const> sources);

}  // namespace tenon
