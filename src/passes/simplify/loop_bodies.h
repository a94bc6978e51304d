#pragma once

#include "ops/framework/subgraph.h"
#include "primitives/capabilities.h"

namespace tenon {

/// Takes from a body of `node` what would need a new plan in each round. It changes what the body's
/// outputs mean, so no other rewrite may follow it.
void steady_rounds(const Node& node, Subgraph& body, const Capabilities& capabilities);

}  // namespace tenon
