#pragma once

#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// A norm's gradient with the program before it, which as a rule adds a residual's part.
std::optional<Step> join_norm_gradient(const Gpu& gpu, std::span<const Link> chain);

}  // namespace tenon::cuda
