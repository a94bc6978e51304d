#pragma once

#include <array>
#include <string_view>

namespace tenon::cuda {

/// The kernel files that compile_primitives_test.cpp covers, each for the types that it takes.
inline constexpr auto primitive_files =
    std::to_array<std::string_view>({"cuda/attention/flash_float.cu",
                                     "cuda/image/interpolate.cu",
                                     "cuda/reduce/column_sums.cu",
                                     "cuda/conv/depthwise_gradient.cu",
                                     "cuda/attention/flash_training.cu",
                                     "cuda/conv/filter_gradient.cu",
                                     "cuda/conv/filter_gradient_tiles.cu",
                                     "cuda/gemm/grouped_matmul.cu",
                                     "cuda/attention/linear_attention.cu",
                                     "cuda/conv/pool_gradient.cu",
                                     "cuda/recurrent/recurrence.cu",
                                     "cuda/training/row_gradients.cu",
                                     "cuda/image/sample.cu",
                                     "cuda/reduce/scan.cu",
                                     "cuda/indexing/scatter.cu",
                                     "cuda/gemm/strided_gemm.cu",
                                     "cuda/reduce/sort.cu",
                                     "cuda/conv/strips.cu",
                                     "cuda/indexing/selection.cu",
                                     "cuda/image/roi_pool.cu",
                                     "cuda/quantized/pad_channels.cu"});

}  // namespace tenon::cuda
