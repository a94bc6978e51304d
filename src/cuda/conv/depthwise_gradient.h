#pragma once

// The gradient of a depthwise convolution's filters, with threads that take strips of pixels.

#include "cuda/conv/depthwise_parameters.h"
#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// The arguments that follow from the shapes; nothing if they do not suit the kernels.
std::optional<DepthwiseArguments> in_strips(const Window& window, const Layout& image,
                                            const Layout& result);

std::string depthwise_gradient_source(ElementType type, int width, int stride);

}  // namespace tenon::cuda
