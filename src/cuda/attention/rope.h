#pragma once

#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// Nothing unless the chain starts with a program that gives positions to a Rope alone.
std::optional<Step> join_rope(const Gpu& gpu, std::span<const Link> chain);

/// `positions` may be null.
std::string rope_source(ElementType type, const Program* positions);

}  // namespace tenon::cuda
