#pragma once

// QuantizedMatMul and QuantizedConv, which rewrites make. Their inputs are those of the primitive
// QuantizedGemm, except that the scales may be any tensor of one element.

#include "graph/graph.h"
#include "primitives/primitive.h"

namespace tenon {

/// What the node's attributes hold besides those of MatMul or Conv.
struct QuantizedForm {
  static constexpr std::string_view attribute = "quantized";

  /// True as long as the result is the int32 sums themselves.
  bool gives_sums = false;
  /// Of a residual and a result that are not quantised. The scales and the bias are float32.
  ElementType real = ElementType::float32;
  std::optional<QuantizedGemm::Rounding> rounding{};
  std::optional<Quantization> residual{};
  std::optional<Quantization> output{};
};

/// Null for a node of another operator.
inline const QuantizedForm* quantized_form_of(const Node& node) {
  return node.attributes.attached<QuantizedForm>(QuantizedForm::attribute);
}

}  // namespace tenon
