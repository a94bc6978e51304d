#pragma once

#include "ops/framework/builder.h"

namespace tenon {

/// The same ConvTranspose, whose filters a node in front arranges for its convolutions. If they are
/// constant, that node folds, and they are packed at load. The result has no gradient.
Value* with_arranged_filters(Builder& builder, const Node& node);

}  // namespace tenon
