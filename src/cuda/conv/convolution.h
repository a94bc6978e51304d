#pragma once

#include "cuda/gemm/gemm_parameters.h"
#include "cuda/jit/kernel.h"

namespace tenon::cuda {

/// Whether each window is just its own pixel.
bool is_pointwise(const Window& window);

/// `channels` are those of a group, as the kernel reads them. Throws if a size is too large.
GemmShape gemm_shape(const Window& window, int64_t groups, const Layout& image,
                     const Layout& result, int64_t channels);

/// Device::takes_strides() for a Convolution or a Pool; false for anything else.
bool windows_take_strides(const Gpu& gpu, const Operation& operation);

/// A convolution that pads its input's channels can read it in any order. So this joins it with a
/// copy that only makes that input channels-last.
std::optional<Step> join_convolution(const Gpu& gpu, std::span<const Link> chain);

/// For filters that are not packed `by_column`.
Step prepare_plain_convolution(const Gpu& gpu, const Convolution& convolution,
                               const Operation& operation);

/// An ungrouped FilterGradient, by cuBLASLt.
Step prepare_unfolded_gradient(const Gpu& gpu, const Window& window, const Operation& operation);

/// Of filter_gradient_tiles.cu.
std::string filter_gradient_source(ElementType type, int filters, int gradient_piece_bytes,
                                   int image_piece_bytes);

}  // namespace tenon::cuda
