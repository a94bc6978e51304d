#pragma once

#include "ops/framework/builder.h"

namespace tenon {

inline constexpr std::string_view training_attention_operator = "ai.tenon.Attention";

/// That operator's inputs. Its gradient has the last three too.
struct TrainingAttention {
  enum : std::uint8_t {
    query,
    key,
    value,
    mask,
    row_keys,
    column_keys,
    result,
    log_sums,
    result_gradient
  };
  static constexpr size_t input_count = result;
};

/// That operator's result from ordinary operators, with a matrix of scores. A softcap is as in
/// primitives/attention.h.
Value* expand_attention(Builder& builder, const std::vector<Value*>& inputs,
                        const Attributes& attributes, float softcap = 0);

/// The outputs of a standard Attention, from the operator whose gradient has fused kernels. It adds
/// nothing, and gives nothing, for a node that does not suit that.
std::vector<Value*> attention_for_training(Builder& builder, const Node& node);

}  // namespace tenon
