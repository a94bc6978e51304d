#include "tools/convert/layers.h"

namespace tenon::conversion {

std::optional<Layer> LayerFinder::layer_of(const NodeMessage& node) {
  Draft& draft = job_.draft;
  if (!draft.is_among(node, {"Transpose", "MatMul", "Gemm", "Conv"})) {
    return std::nullopt;
  }
  const Attributes attributes = draft.document.attributes_of(node);
  if (draft.is(node, "Transpose")) {
    if (attributes.integers("perm", {1, 0}) == Integers{1, 0}) {
      transposed_[node.outputs[0]] = input_of(node, 0);
    }
    return std::nullopt;
  }
  const bool is_convolution = draft.is(node, "Conv");
  Layer layer{input_of(node, 1), is_convolution || attributes.flag("transB") ? 0 : 1,
              input_of(node, 2)};
  if (const auto found = transposed_.find(layer.weights);
      found != transposed_.end() && !is_convolution) {
    layer = {found->second, 1 - layer.channel_axis, layer.bias, true};
  }
  // Anything smaller gains nothing, and is more likely geometry than a layer.
  constexpr int64_t least_weights = 128;
  const Weight* weights = draft.constant(layer.weights);
  const bool fits =
      weights != nullptr && weights->size() >= least_weights &&
      (is_convolution ? weights->shape.size() > 2 : weights->shape.size() == 2) &&
      (weights->type == ElementType::float32 || weights->type == ElementType::float16);
  const bool is_plain = attributes.real("alpha", 1) == 1 && attributes.real("beta", 1) == 1 &&
                        !attributes.flag("transA");
  return fits && is_plain && !job_.excludes(node) ? std::optional(layer) : std::nullopt;
}

}  // namespace tenon::conversion
