#pragma once

// Depthwise convolutions whose threads take strips of pixels. windows.cpp has a kernel for any
// other.

#include "cuda/conv/depthwise_parameters.h"
#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// The arguments that follow from the shapes; nothing if they do not suit the kernels.
std::optional<DepthwiseArguments> in_strips(const Window& window, const Layout& image,
                                            const Layout& result);

/// Without an activation it is that of the filters' gradient.
std::string depthwise_source(ElementType type, int width, int stride,
                             std::optional<Activation> activation);

/// For filters that are packed `by_tap`.
std::optional<Step> prepare_depthwise(const Gpu& gpu, const Convolution& convolution,
                                      const Operation& operation);

}  // namespace tenon::cuda
