#pragma once

#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// Joins ColumnSums with the element-wise program that makes its gradient.
std::optional<Step> join_column_sums(const Gpu& gpu, std::span<const Link> chain);

}  // namespace tenon::cuda
