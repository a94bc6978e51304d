#pragma once

#include <string>

#include "base/types.h"

namespace tenon::cuda {

/// The oldest capability that kernels/dropout_attention.cu runs on.
inline constexpr int dropout_attention_capability = 80;

std::string dropout_attention_source(ElementType type, int depth, bool is_masked, bool drops);

}  // namespace tenon::cuda
