#pragma once

// What the `import` hooks of quantised operators are built from. A zero point may be null. Unless
// a function says otherwise, scales and zero points broadcast against the quantised values.

#include "ops/framework/builder.h"

namespace tenon {

/// Throws unless the value is int8 or uint8.
void require_bytes(const Value* quants);

/// A scale or zero point of one element as a scalar, so that it adds no axes. Any other as it is.
Value* scalar_if_single(Builder& builder, Value* parameter);
/// For the left operand of a matmul, where a vector has one value for each row.
Value* per_row(Builder& builder, Value* parameter);

/// (quants - zero_point) * scale, as float32.
Value* dequantize(Builder& builder, Value* quants, Value* scale, Value* zero_point);
/// round(x / scale) + zero_point, saturated to `type`. A null scale stands for 1.
Value* quantize(Builder& builder, Value* x, Value* scale, Value* zero_point, ElementType type);

struct Quantized {
  Value* quants;
  Value* scale;
  Value* zero_point;
};

/// To uint8, with the scale and the zero point that span the values of `x` and 0.
Quantized quantize_dynamically(Builder& builder, Value* x);

/// The matmul of the quantised values less their zero points: exact in int32, or float32 if either
/// operand has float values. The scales are not used.
Value* multiply_quants(Builder& builder, const Quantized& left, const Quantized& right,
                       const Attributes& attributes = {});
/// The float32 factor that turns such a matmul into real numbers.
Value* product_scale(Builder& builder, const Quantized& left, const Quantized& right);
/// sums * scale, quantised with the output's scale and zero point.
Value* requantize(Builder& builder, Value* sums, Value* scale, Value* output_scale,
                  Value* zero_point);

/// The same as multiply_quants() for a convolution. The filters may have a zero point each.
Value* convolve_quants(Builder& builder, const Quantized& image, const Quantized& filters,
                       const Attributes& attributes);
/// QLinearConv of `image`, with the rest of its inputs and its attributes from `node`.
Value* convolve_quantized(Import& node, Value* image);

/// The result of a node that has a `compute` hook, if its inputs are constants.
std::optional<Tensor> compute_if_constant(const Node& node);
/// Adds an operator that has a `compute` hook, or runs it now if its inputs are constants.
Value* add_or_compute(Builder& builder, std::string_view name, const std::vector<Value*>& inputs,
                      const Attributes& attributes);

}  // namespace tenon
