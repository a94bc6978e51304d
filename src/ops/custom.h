#pragma once

#include "ops/core/builder.h"
#include "tenon/custom_operator.h"

namespace tenon {

/// Adds a node that calls one of the user's own operators, and returns its outputs.
std::vector<Value*> add_custom_node(const CustomOperator& op, const Import& node);

}  // namespace tenon
