#pragma once

#include "base/function_ref.h"
#include "ops/framework/builder.h"

namespace tenon {

/// Takes [rows, classes] scores and an int64 class for each row. Its outputs are float32 for half
/// scores: the log-softmax of each row at its class, and the row's log-sum-exp.
inline constexpr std::string_view pick_log_softmax_operator = "PickLogSoftmax";
/// How many of the scores' last columns are padding, and no classes.
inline constexpr std::string_view spare_columns_attribute = "spare_columns";

/// A NegativeLogLikelihoodLoss of these inputs, from ordinary operators. `pick` is given int64
/// classes, and returns their log-probabilities.
Value* expand_likelihood(Builder& builder, const std::vector<Value*>& inputs,
                         const Attributes& attributes, FunctionRef<Value*(Value*)> pick);

}  // namespace tenon
