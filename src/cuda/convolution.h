#pragma once

#include "cuda/kernel.h"

namespace tenon::cuda {

/// A convolution that pads its input's channels can read it in any order. So this joins it with a
/// copy that only makes that input channels-last.
std::optional<Step> join_convolution(const Gpu& gpu, std::span<const Link> chain);

/// For filters that are not packed `by_column`.
Step prepare_plain_convolution(const Gpu& gpu, const Convolution& convolution,
                               const Operation& operation);

}  // namespace tenon::cuda
