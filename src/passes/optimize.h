#pragma once

#include "graph/graph.h"
#include "passes/precision/mixing.h"
#include "primitives/capabilities.h"

namespace tenon {

/// Applies every rewrite. The result computes the same outputs, up to rounding, for all inputs.
/// With `mixing`, that is the rounding of its half type.
/// With `zeroes_padding`, the rows of padded tokens in an output may be zeros instead. Returns
/// whether it skips such tokens.
bool optimize(Graph& graph, const Capabilities& capabilities, precision::Mixing* mixing = nullptr,
              bool zeroes_padding = false);

/// Only infers the shapes that loops carry, as optimize() does, and unpacks 4-bit weights.
void settle_shapes(Graph& graph);

}  // namespace tenon
