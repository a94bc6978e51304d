#pragma once

// The arguments of strided_gemm.cu. The host and NVRTC both compile this file.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

/// A block has a square of results with this side.
constexpr int strided_gemm_side = 64;

struct StridedGemmArguments {
  /// `outer` is a row of the left operand and of the output, and a column of the right operand.
  struct Matrix {
    Strided batch;
    Index outer_stride;
    Index inner_stride;
  };
  Matrix left;
  Matrix right;
  Matrix output;
  Extents batches;
  Index rows;
  Index k_size;
  Index columns;
};

}  // namespace tenon::cuda
