#pragma once

#include "ops/framework/builder.h"

namespace tenon {

/// The outputs of a standard Attention, from the operator whose gradient has fused kernels. It adds
/// nothing, and gives nothing, for a node that does not suit that.
std::vector<Value*> attention_for_training(Builder& builder, const Node& node);

}  // namespace tenon
