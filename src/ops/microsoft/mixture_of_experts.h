#pragma once

// The inputs of a com.microsoft.MoE node, with those that QMoE and the rewrites give it.

#include "ops/operator.h"

namespace tenon::experts {

/// Each bias follows its weights, which are [experts, outputs, inputs].
enum Input : std::uint8_t {
  tokens,
  logits,
  first_layer = 2,
  last_layer = 4,
  linear_layer = 6,
  /// [tokens, experts]. The chosen experts are weighed by these, and the logits only choose.
  mixing_weights = 8,
  /// From here on, each layer that is quantised has its scales and then its zeros.
  first_scales,
  input_count = first_scales + 6,
};

inline constexpr std::array layers = {first_layer, last_layer, linear_layer};

inline size_t scales_of(Input layer) {
  return first_scales + (layer - first_layer);
}

/// Under this attribute, a layer that is quantised has its BlockMatMul.
inline std::string format_attribute_of(Input layer) {
  return "block_format_" + std::to_string(layer);
}

}  // namespace tenon::experts
