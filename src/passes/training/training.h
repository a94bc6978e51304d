#pragma once

#include "graph/graph.h"
#include "primitives/capabilities.h"

namespace tenon {

/// The rewrites that come before differentiate(). They choose what the backward pass will read: a
/// node that is fused by then has one gradient, and what passes inside it is not kept.
void prepare_for_differentiation(Graph& graph, const Capabilities& capabilities);

/// The rewrites that come after it.
void optimize_differentiated(Graph& graph, const Capabilities& capabilities);

}  // namespace tenon
