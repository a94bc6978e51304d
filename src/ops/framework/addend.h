#pragma once

#include "ops/framework/builder.h"

namespace tenon {

/// `data` + `addend`, for an operator whose result has the shape of its data. `name` is the
/// addend's in the error for one that would widen the data. Without an addend, it gives `data`.
Value* add_within_shape(Builder& builder, Value* data, Value* addend, std::string_view name);

}  // namespace tenon
