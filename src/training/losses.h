#pragma once

#include "ops/framework/builder.h"
#include "tenon/trainer.h"

namespace tenon {

ElementType target_type(Loss loss, ElementType output);

/// A float64 scalar. `target` is null for Loss::given.
Value* add_mean_loss(Builder& builder, Loss loss, Value* output, Value* target);

}  // namespace tenon
