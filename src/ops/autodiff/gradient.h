#pragma once

#include "graph/attributes.h"

namespace tenon {

inline constexpr std::string_view gradient_operator = "ai.onnx.preview.training.Gradient";
/// Its output is its input, but no gradient passes.
inline constexpr std::string_view stop_gradient_operator = "ai.tenon.StopGradient";
/// Its output is its first input, and its gradient passes to the second: a surrogate of the same
/// type and shape, which is never computed.
inline constexpr std::string_view surrogate_operator = "ai.tenon.WithGradientOf";

/// The values that a Gradient node names in its attributes: xs, zs and then y. The importer appends
/// them to the node's inputs.
std::vector<std::string> gradient_operand_names(const Attributes& attributes);

}  // namespace tenon
