#pragma once

#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// Nothing unless the chain starts with a program that gives positions to a Rotate alone.
std::optional<Step> join_rotate(const Gpu& gpu, std::span<const Link> chain);

/// `positions` may be null.
std::string rotate_source(ElementType type, const Program* positions);

}  // namespace tenon::cuda
