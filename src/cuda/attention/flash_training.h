#pragma once

#include <string>

#include "base/types.h"

namespace tenon::cuda {

/// The oldest capability that flash_training.cu runs on.
inline constexpr int flash_training_capability = 80;

/// See Capabilities::fused_attention_head_size.
int64_t training_head_size(ElementType type, int64_t head_size);

std::string flash_training_source(ElementType type, int head_size, bool is_masked, bool drops,
                                  bool uses_tf32);

}  // namespace tenon::cuda
