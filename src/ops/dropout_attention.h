#pragma once

#include "ops/core/builder.h"

namespace tenon {

inline constexpr std::string_view dropout_attention_operator = "ai.tenon.Attention";

/// That operator's result from ordinary operators, with a matrix of scores.
Value* expand_attention(Builder& builder, const std::vector<Value*>& inputs,
                        const Attributes& attributes);

}  // namespace tenon
