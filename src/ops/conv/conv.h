#pragma once

// The parts of Conv that its quantised forms share.

#include "ops/framework/builder.h"
#include "ops/linalg/epilogue.h"

namespace tenon {

void conv_shape(Inference& inference);
WeightUse conv_weight_use(const Node& node, size_t input);

struct ArrangedConv {
  GemmViews gemm;
  Window window;
  int64_t groups;
};

/// The operands, as the primitives take them.
ArrangedConv arrange_conv(const Lowering& lowering);

/// Emits FilterGradient or MaxPoolGradient, for the image that is the first input of `lowering`.
/// The result's axes lie in `order`.
View differentiate_window(const Lowering& lowering, Primitive primitive, const View& gradient,
                          const AxisOrder& order);

/// Spreads the gradient of a convolution's result back over its image, which is shaped like the
/// output of `lowering`.
View convolve_backwards(const Lowering& lowering, const View& gradient, const View& filters,
                        const Window& window, int64_t groups);

/// The same ConvTranspose, whose filters a node in front arranges for its convolutions. If they are
/// constant, that node folds, and they are packed at load. The result has no gradient.
Value* with_arranged_filters(Builder& builder, const Node& node);

}  // namespace tenon
