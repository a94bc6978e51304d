#pragma once

#include "base/function_ref.h"
#include "ops/framework/builder.h"

namespace tenon {

/// Runs `layer`, which wants the channels first, on an image that has them last if the node's
/// attribute `channels_last` says so.
Value* in_channel_order(Import& node, Value* image, FunctionRef<Value*(Value*)> layer);

}  // namespace tenon
