#pragma once

#include "base/types.h"

namespace tenon {

/// What a back end with Abilities::fuses_attention_gradients has its fast kernels for.
inline bool suits_attention_kernels(ElementType type, int64_t depth) {
  return is_half(type) && (depth == 32 || depth == 64 || depth == 128);
}

}  // namespace tenon
