#pragma once

#include "tools/convert/steps.h"

namespace tenon::conversion {

/// A node that multiplies its first input by constant weights, and may add a bias.
struct Layer {
  /// The name of a float32 or float16 constant.
  Name weights;
  /// The axis of the weights that counts the results: the filters or the columns.
  int64_t channel_axis = 0;
  /// "" if there is none.
  Name bias;
  /// The node reads the weights through a Transpose.
  bool is_indirect = false;
};

/// Finds the layers that are worth quantising. It must be shown a graph's nodes in their order.
class LayerFinder {
 public:
  explicit LayerFinder(const Job& job) : job_(job) {}

  /// For a MatMul, a Gemm without factors, or a Conv.
  std::optional<Layer> layer_of(const NodeMessage& node);

 private:
  const Job& job_;
  std::unordered_map<Name, Name> transposed_;
};

}  // namespace tenon::conversion
