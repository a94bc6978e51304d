#pragma once

// Reduce, Normalize and Softmax, each in one kernel with the element-wise programs around it.

#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// Nothing unless the chain starts with one of them and a program, in either order.
std::optional<Step> join_rows(const Gpu& gpu, std::span<const Link> chain);

/// The source of such a kernel. Either program may be null; `after` reads it as input `linked`.
std::string joined_source(const Primitive& primitive, ElementType type, const Program* before,
                          const Program* after, size_t linked);

/// Whether it is an element-wise program that is small enough to share a kernel.
bool can_join(const Link& link);

}  // namespace tenon::cuda
