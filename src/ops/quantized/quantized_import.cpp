#include "ops/quantized/quantized_import.h"

#include "ops/framework/computation.h"

namespace tenon {
namespace {

using enum ElementType;

Attributes to_type(ElementType type) {
  return {{"output_dtype", static_cast<int64_t>(type)}};
}

Value* centered(Builder& builder, Value* quants, Value* zero_point, ElementType type) {
  return builder.add("DequantizeElements", {quants, nullptr, zero_point}, to_type(type));
}

/// Makes a parameter that has one value for each filter run along `axis` of `tensor`.
Value* per_filter(Builder& builder, Value* parameter, Value* tensor, int64_t axis) {
  parameter = scalar_if_single(builder, parameter);
  if (parameter == nullptr || parameter->fact.rank() == 0) {
    return parameter;
  }
  Value* vector = builder.add("Reshape", {parameter, builder.integers({-1})});
  return builder.align_to_axis(vector, tensor, axis);
}

}  // namespace

void require_bytes(const Value* quants) {
  if (quants->fact.type != int8 && quants->fact.type != uint8) {
    reject("it takes int8 or uint8, not {}", name_of(quants->fact.type));
  }
}

Value* scalar_if_single(Builder& builder, Value* parameter) {
  if (parameter == nullptr || parameter->fact.rank() <= 0 ||
      product(parameter->fact.shape.value()) != 1) {
    return parameter;
  }
  return builder.add("Reshape", {parameter, builder.integers({})});
}

Value* per_row(Builder& builder, Value* parameter) {
  parameter = scalar_if_single(builder, parameter);
  return parameter == nullptr || parameter->fact.rank() == 0
             ? parameter
             : builder.add("VectorAsColumn", {parameter});
}

Value* dequantize(Builder& builder, Value* quants, Value* scale, Value* zero_point) {
  Value* factor = scalar_if_single(builder, scale);
  return builder.add("DequantizeElements", {quants, factor, scalar_if_single(builder, zero_point)},
                     to_type(float32));
}

Value* quantize(Builder& builder, Value* x, Value* scale, Value* zero_point, ElementType type) {
  Value* divisor = scalar_if_single(builder, scale);
  Attributes attributes = to_type(type);
  attributes.set("precision", static_cast<int64_t>(float32));
  return builder.add("QuantizeElements", {x, divisor, scalar_if_single(builder, zero_point)},
                     attributes);
}

Quantized quantize_dynamically(Builder& builder, Value* x) {
  if (x->fact.type != float32) {
    reject("it takes float32, not {}; add a Cast", name_of(x->fact.type));
  }
  const Attributes to_scalar = {{"keepdims", int64_t{0}}};
  Value* zero = builder.scalar(float32, 0);
  // Side by side, the two can share a pass.
  Value* least = builder.add("ReduceMin", {x}, to_scalar);
  Value* largest = builder.add("ReduceMax", {x}, to_scalar);
  Value* low = builder.add("Min", {least, zero});
  Value* high = builder.add("Max", {largest, zero});
  Value* range = builder.add("Sub", {high, low});
  Value* step = builder.add("Div", {range, builder.scalar(float32, 255)});
  Value* is_flat = builder.add("Equal", {range, zero});
  Value* scale = builder.add("Where", {is_flat, builder.scalar(float32, 1), step});
  Value* zero_point = quantize(builder, builder.add("Neg", {low}), scale, nullptr, uint8);
  return {quantize(builder, x, scale, zero_point, uint8), scale, zero_point};
}

Value* multiply_quants(Builder& builder, const Quantized& left, const Quantized& right,
                       const Attributes& attributes) {
  const bool has_floats = is_float(left.quants->fact.type) || is_float(right.quants->fact.type);
  const ElementType type = has_floats ? float32 : int32;
  Value* rows = centered(builder, left.quants, per_row(builder, left.zero_point), type);
  Value* columns =
      centered(builder, right.quants, scalar_if_single(builder, right.zero_point), type);
  return builder.add("MatMul", {rows, columns}, attributes);
}

Value* product_scale(Builder& builder, const Quantized& left, const Quantized& right) {
  Value* rows = builder.cast(per_row(builder, left.scale), float32);
  return builder.add("Mul", {rows, builder.cast(scalar_if_single(builder, right.scale), float32)});
}

Value* requantize(Builder& builder, Value* sums, Value* scale, Value* output_scale,
                  Value* zero_point) {
  Value* divisor = builder.cast(scalar_if_single(builder, output_scale), float32);
  Value* factor = builder.add("Div", {scale, divisor});
  Value* scaled = builder.add("Mul", {builder.cast(sums, float32), factor});
  return quantize(builder, scaled, nullptr, zero_point, zero_point->fact.type);
}

Value* convolve_quants(Builder& builder, const Quantized& image, const Quantized& filters,
                       const Attributes& attributes) {
  require_bytes(image.quants);
  require_bytes(filters.quants);
  Value* image_zero = image.zero_point == nullptr
                          ? nullptr
                          : builder.add("Reshape", {image.zero_point, builder.integers({})});
  // Padding is then 0, which stands for the zero point.
  Value* pixels = centered(builder, image.quants, image_zero, int32);
  Value* filter_zeros = per_filter(builder, filters.zero_point, filters.quants, 0);
  return builder.add("IntegerConv",
                     {pixels, centered(builder, filters.quants, filter_zeros, int32)}, attributes);
}

Value* convolve_quantized(Import& node, Value* image) {
  Builder& builder = node.builder;
  const Quantized filters{node.inputs[3], node.inputs[4], node.inputs[5]};
  Value* sums =
      convolve_quants(builder, {image, nullptr, node.inputs[2]}, filters, node.attributes);
  // The filters have the result's rank, and it is more often known.
  const auto per_channel = [&](Value* parameter) {
    return per_filter(builder, parameter, filters.quants, 1);
  };
  if (node.input(8) != nullptr) {
    sums = builder.add("Add", {sums, per_channel(node.inputs[8])});
  }
  Value* image_scale = builder.add("Reshape", {node.inputs[1], builder.integers({})});
  Value* scale = builder.add("Mul", {image_scale, per_channel(filters.scale)});
  return requantize(builder, sums, scale, node.inputs[6], node.inputs[7]);
}

std::optional<Tensor> compute_if_constant(const Node& node) {
  std::vector<Datum> constants(node.inputs.size());
  std::vector<const Datum*> arguments(node.inputs.size());
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    if (node.inputs[index] == nullptr) {
      continue;
    }
    if (!node.inputs[index]->is_constant()) {
      return std::nullopt;
    }
    constants[index] = node.inputs[index]->fact.constant.value();
    arguments[index] = &constants[index];
  }
  return compute({node, arguments})[0].tensor();
}

Value* add_or_compute(Builder& builder, std::string_view name, const std::vector<Value*>& inputs,
                      const Attributes& attributes) {
  const Node& node = builder.add_node(*find_operator(name), inputs, attributes, 1);
  const std::optional<Tensor> result = compute_if_constant(node);
  return result ? builder.constant(*result) : node.output();
}

}  // namespace tenon
