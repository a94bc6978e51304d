#pragma once

#include "graph/graph.h"

namespace tenon {

/// Applies every rewrite. The result computes the same outputs, up to rounding, for all inputs.
void optimize(Graph& graph);

/// Rewrites nothing, but infers the shapes that loops carry, as optimize() does.
void settle_shapes(Graph& graph);

}  // namespace tenon
