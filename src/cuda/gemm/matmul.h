#pragma once

#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// A plain GEMM in a half type that is only cast to float32, as a weight's gradient is. Its sums
/// are then stored as they are.
std::optional<Step> join_widened_matmul(const Gpu& gpu, std::span<const Link> chain);

}  // namespace tenon::cuda
