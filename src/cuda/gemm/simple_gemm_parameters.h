#pragma once

// The arguments of simple_gemm.cu. The host and NVRTC both compile this file.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

/// A block has a square of results with this side.
constexpr int simple_gemm_side = 64;

struct SimpleGemmArguments {
  /// `outer` is a row of the left operand and of the output, and a column of the right operand.
  struct Matrix {
    void* data;
    Index batch_stride;
    Index outer_stride;
    Index inner_stride;
  };
  Matrix left;
  Matrix right;
  Matrix output;
  Index batches;
  Index rows;
  Index k_size;
  Index columns;
};

}  // namespace tenon::cuda
