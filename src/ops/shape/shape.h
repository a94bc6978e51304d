#pragma once

#include "ops/framework/builder.h"

namespace tenon {

/// What a Sizes node computes: an int64 tensor whose elements follow from the sizes of the graph's
/// inputs. One such node stands for a whole chain of shape arithmetic.
struct SizesFormula {
  static constexpr std::string_view attribute = "formula";

  Shape shape;
  Dims elements;
  /// For each input of the node, which of the graph's inputs it is.
  std::vector<size_t> graph_inputs;
};

/// Null if one of the elements depends on data.
Value* add_sizes(Builder& builder, const Shape& shape, const Dims& elements);

}  // namespace tenon
