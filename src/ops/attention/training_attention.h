#pragma once

#include "ops/framework/builder.h"

namespace tenon {

inline constexpr std::string_view dropout_attention_operator = "ai.tenon.Attention";

/// That operator's result from ordinary operators, with a matrix of scores. A softcap is as in
/// primitives/attention.h.
Value* expand_attention(Builder& builder, const std::vector<Value*>& inputs,
                        const Attributes& attributes, float softcap = 0);

}  // namespace tenon
