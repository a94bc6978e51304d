#pragma once

#include "ops/framework/builder.h"

namespace tenon {

/// The outputs of an operator of `opset`, imported as if it stood in the place of `node`. Unlike
/// Builder::add(), it runs that operator's `import` hook.
std::vector<Value*> import_as(const Import& node, std::string_view name, int64_t opset,
                              std::vector<Value*> inputs);

}  // namespace tenon
