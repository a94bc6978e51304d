#pragma once

// The host's side of gemm_thin.cu.

#include "cuda/gemm/tiled_gemm.h"

namespace tenon::cuda {

/// Whether weights of these sizes, which are those of one group, are best left to that kernel.
bool is_thin(const Gpu& gpu, ElementType type, const GemmShape& shape);

/// `gemm` has the real channels, and not the `padded_channels` of its packed filters. `input` is
/// [batch, spatial..., channels], with any strides.
bool suits_thin_gemm(const Gpu& gpu, const TiledGemm& gemm, const Layout& input);
/// It leaves a long K to gemm_hopper.cu where that is quicker.
GemmRun prepare_thin_gemm(const Gpu& gpu, const TiledGemm& gemm, const Layout& input,
                          int64_t padded_channels);

/// What the kernel is compiled for; it explains these.
struct ThinForm {
  int columns;
  int piece;
  int result_piece;
  bool has_residual;
};

std::string thin_gemm_source(ElementType type, const Epilogue& epilogue, const ThinForm& form);

}  // namespace tenon::cuda
