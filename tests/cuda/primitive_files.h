#pragma once

#include <array>
#include <string_view>

namespace tenon::cuda {

/// The kernel files that compile_primitives_test.cpp covers, each for the types that it takes.
inline constexpr auto primitive_files = std::to_array<std::string_view>(
    {"attention_float.cu", "blend.cu", "column_sums.cu", "depthwise.cu", "dropout_attention.cu",
     "filter_gradient.cu", "filter_gradient_tiles.cu", "grouped_matmul.cu", "linear_attention.cu",
     "pool_gradient.cu", "recurrence.cu", "row_gradients.cu", "sample.cu", "scan.cu", "scatter.cu",
     "simple_gemm.cu", "sort.cu"});

}  // namespace tenon::cuda
