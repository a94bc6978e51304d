#pragma once

#include <string>

#include "base/types.h"

namespace tenon::cuda {

/// The oldest capability that flash_training.cu runs on.
inline constexpr int dropout_attention_capability = 80;

/// See Abilities::fused_attention_depth.
int64_t dropout_attention_depth(ElementType type, int64_t depth);

std::string dropout_attention_source(ElementType type, int depth, bool is_masked, bool drops,
                                     bool uses_tf32);

}  // namespace tenon::cuda
