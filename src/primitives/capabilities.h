#pragma once

#include "base/types.h"

namespace tenon {

/// What a back end does well, as far as that decides which rewrites and lowerings pay.
struct Abilities {
  /// It has fast kernels for QuantizedProduct.
  bool multiplies_codes = false;
  /// It has fast kernels for BlockMatMul.
  bool multiplies_blocks = false;
  /// It has no arithmetic in the half types, so it is quickest to stay in float32 between steps.
  bool widens_halves = false;
  /// It has a fast kernel for Blend in float32.
  bool blends = false;
  /// Each step has a fixed cost, so one wide product beats several that share an operand.
  bool merges_products = false;
  /// It replays a plan that it has run before, so it pays to keep one plan while a cache grows.
  bool replays_plans = false;
  /// Its MatMul takes the further layouts that primitive.h lists.
  bool multiplies_in_place = false;
  /// The least depth from this one on for which it has fast kernels of DropoutAttention and
  /// AttentionGradient, or 0. Null if it has none at all.
  int64_t (*fused_attention_depth)(ElementType type, int64_t depth) = nullptr;
};

}  // namespace tenon
