#pragma once

// Matmuls and convolutions by packed weights, on tensor cores and with their epilogue.

#include "cuda/gemm/gemm_parameters.h"
#include "cuda/jit/kernel.h"

namespace tenon::cuda {

struct TiledGemm {
  ElementType type;
  GemmShape shape;
  Epilogue epilogue;
  GemmPitches pitches;
  /// Each row of the left operand is a row of the GEMM.
  bool is_pointwise = true;
  /// The least of the operands', in bytes.
  int64_t alignment = buffer_alignment;
  /// They are no constant.
  bool has_fresh_weights = false;
};

/// Starts the GEMM. It has the left operand's address apart, since that may be a padded copy.
using GemmRun = std::function<void(const Launch&, Addresses, const void* left)>;

bool suits_hopper_gemm(const Gpu& gpu, const TiledGemm& gemm);
/// Empty if the GPU or the operands do not suit it. It loads the kernels for all sizes.
GemmRun prepare_hopper_gemm(const Gpu& gpu, const TiledGemm& gemm);
/// For any convolution whose input is aligned to 16 bytes.
GemmRun prepare_ampere_gemm(const Gpu& gpu, const TiledGemm& gemm);

GemmEpilogue bind(const Epilogue& epilogue, Addresses addresses);

std::string hopper_gemm_source(ElementType type, const Epilogue& epilogue, const Tiling& tiling);
std::string ampere_gemm_source(ElementType type, const Epilogue& epilogue, int columns,
                               int piece_bytes);

/// The elements from one pixel to the next; nothing unless a pixel's channels are contiguous, and
/// the pixels evenly spaced. It is 0 for an operand that is left out.
std::optional<int64_t> pixel_pitch(const Layout& layout);

/// Whether the residual and the output of a MatMul or a Convolution have one, and its epilogue is
/// small enough for the kernels.
bool has_even_results(const Operation& operation);

/// For such an operation.
GemmPitches pitches_of(const Operation& operation, int64_t input_pitch);

/// The least alignment of the bias, the residual and the output.
int64_t alignment_of_results(const Operation& operation);

}  // namespace tenon::cuda
