#pragma once

// The host's side of strips.cu. windows.cpp has kernels for the windows that do not suit it.

#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// For a Pool, or a Convolution whose filters are packed `by_tap`.
bool suits_strips(const Operation& operation);
Step prepare_strips(const Gpu& gpu, const Operation& operation);

std::string strips_source(const Primitive& primitive, ElementType type, int64_t lanes,
                          bool has_residual, bool swaps = false);

}  // namespace tenon::cuda
