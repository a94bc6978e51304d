#pragma once

#include "ops/framework/builder.h"

namespace tenon {

/// Imports a node of the standard operator `name`, at the newest opset, on behalf of `node`.
/// Unlike Builder::add(), it runs that operator's `import` hook.
std::vector<Value*> delegate(const Import& node, std::string_view name, std::vector<Value*> inputs,
                             Attributes attributes, size_t output_count = 1);

/// `value` + `addend`, which may be null.
Value* add_if_present(Builder& builder, Value* value, Value* addend);

}  // namespace tenon
