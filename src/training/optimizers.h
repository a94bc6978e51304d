#pragma once

#include "ops/framework/builder.h"
#include "tenon/trainer.h"

namespace tenon {

/// Throws if a setting is out of range.
void check_optimizer(const Optimizer& optimizer);

/// What the optimiser keeps for each weight, in that weight's shape. All start as zeros.
std::vector<std::string> state_names(const Optimizer& optimizer);

/// The numbers that change from step to step, as a float64 list. Steps count from 1.
Tensor step_factors(const Optimizer& optimizer, int64_t step);

/// The new values of a weight and then of its states. Each may be written over its old value, since
/// all else that reads that comes before it.
std::vector<Value*> add_update(Builder& builder, const Optimizer& optimizer, Value* factors,
                               Value* gradient, std::span<Value* const> weight_and_states);

}  // namespace tenon
