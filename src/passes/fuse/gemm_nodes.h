#pragma once

// What the rules for matmuls and convolutions share, whether those are quantised or not.

#include "passes/rewrite.h"

namespace tenon {

/// The GEMM of any kind that makes `value` for one reader, if it has an axis of channels or
/// columns and no activation yet.
const Node* open_gemm(const Value* value);

/// The axis of the weights that runs over the result's channels or columns.
int64_t channel_axis_of_weights(const Node& gemm);

/// True if `operand` has one value, or one for each of the GEMM's channels.
bool is_per_channel(const Value* operand, const Node& gemm);

/// Such an operand as a vector, with one value for each channel.
Value* as_channel_vector(Builder& builder, Value* operand, const Node& gemm);

/// The GEMM's inputs, with a null for each that an epilogue may add.
std::vector<Value*> all_inputs(const Node& gemm);

bool replace_with_gemm(Rewrite& rewrite, const Node& gemm, const std::vector<Value*>& inputs,
                       const Attributes& attributes);

}  // namespace tenon
