#pragma once

// What MatMul and Conv share. After rewriting, a node of either may have a bias and a residual as
// inputs Epilogue::bias and Epilogue::residual, and an activation as an attribute.

#include "ops/framework/lowering.h"

namespace tenon {

inline constexpr std::string_view epilogue_attribute = "epilogue";

Epilogue epilogue_of(const Node& node);

/// Sets the output's shape from the matmul's, which the residual may enlarge.
void set_gemm_shape(Inference& inference, Dims gemm_shape);

/// A matmul or convolution, ready to emit.
struct GemmViews {
  View left;
  View right;
  /// The result, as the graph sees it, and the order of its axes in memory.
  Shape shape;
  AxisOrder order;
  /// The same memory, as the primitive sees it.
  Shape primitive_shape;
};

/// The node's inputs after the residual go to the primitive as they are.
void lower_gemm(Lowering& lowering, const GemmViews& gemm,
                FunctionRef<Primitive(const Epilogue&)> make_primitive);

}  // namespace tenon
