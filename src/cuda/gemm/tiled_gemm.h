#pragma once

// Matmuls and convolutions by packed weights, on tensor cores and with their epilogue.

#include "cuda/gemm/gemm_parameters.h"
#include "cuda/jit/kernel.h"

namespace tenon::cuda {

struct TiledGemm {
  ElementType type;
  GemmShape shape;
  Epilogue epilogue;
  /// Without a window: the elements from one row of the left operand to the next. Otherwise 0.
  int64_t row_stride = 0;
  /// The least of the operands', in bytes.
  int64_t alignment = buffer_alignment;
  /// They are no constant.
  bool has_fresh_weights = false;
};

/// Starts the GEMM. It has the left operand's address apart, since that may be a padded copy.
using GemmRun = std::function<void(const Launch&, Addresses, const void* left)>;

/// Empty if the GPU or the operands do not suit it. It loads the kernels for all sizes.
GemmRun prepare_hopper_gemm(const Gpu& gpu, const TiledGemm& gemm);
/// For any convolution whose input is aligned to 16 bytes.
GemmRun prepare_ampere_gemm(const Gpu& gpu, const TiledGemm& gemm);

std::string hopper_gemm_source(ElementType type, Activation activation, const Tiling& tiling);
std::string ampere_gemm_source(ElementType type, Activation activation, int columns,
                               int piece_bytes);

/// The least alignment of the bias, the residual and the output.
int64_t alignment_of_results(const Operation& operation);

}  // namespace tenon::cuda
