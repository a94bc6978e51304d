#pragma once

#include "base/types.h"

namespace tenon {

/// What a back end does well, as far as that decides which rewrites and lowerings pay.
struct Capabilities {
  /// It has fast kernels for QuantizedGemm.
  bool has_quantized_gemm = false;
  /// It has fast kernels for BlockMatMul.
  bool has_block_matmul = false;
  /// It has no arithmetic in the half types, so it is quickest to stay in float32 between steps.
  bool widens_halves = false;
  /// It has a fast kernel for Interpolate in float32.
  bool has_interpolate = false;
  /// Each step has a fixed cost, so one wide GEMM beats several that share an operand.
  bool merges_matmuls = false;
  /// It replays a plan that it has run before, so it pays to keep one plan while a cache grows.
  bool replays_plans = false;
  /// Its MatMul takes the further layouts that primitive.h lists.
  bool multiplies_in_place = false;
  /// The least head size from this one on for which it has fast kernels of DropoutAttention and
  /// AttentionGradient, or 0. Null if it has none at all.
  int64_t (*fused_attention_head_size)(ElementType type, int64_t head_size) = nullptr;
};

}  // namespace tenon
