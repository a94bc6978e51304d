#pragma once

// Text that is equal only for nodes that do the same. An operator that lowers is a pure function of
// its inputs and attributes.

#include "graph/graph.h"

namespace tenon {

/// Nothing for a node that runs on the host, or has an attribute that is not compared.
std::optional<std::string> signature_without_inputs(const Node& node);

/// Appends the elements of a small constant, and the number of any other value. It may be null.
void append_identity(std::string& signature, const Value* input);

}  // namespace tenon
