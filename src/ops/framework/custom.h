#pragma once

#include "ops/framework/builder.h"
#include "tenon/custom_operator.h"

namespace tenon {

/// What the file calls a node and its values.
struct NodeNames {
  std::string node;
  std::span<const std::string_view> inputs;
  std::span<const std::string_view> outputs;
};

/// Adds a node that calls one of the user's own operators, and returns its outputs.
std::vector<Value*> add_custom_node(const CustomOperator& op, const Import& node,
                                    const NodeNames& names);

}  // namespace tenon
