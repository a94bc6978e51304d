#pragma once

#include "graph/graph.h"

namespace tenon {

/// Applies every rewrite. The result computes the same outputs, up to rounding, for all inputs.
void optimize(Graph& graph);

}  // namespace tenon
