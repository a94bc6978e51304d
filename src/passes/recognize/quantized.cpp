// Finds the matmuls and convolutions of 8-bit values. However a file spells one (QuantizeLinear and
// DequantizeLinear around a float operator, a QLinear operator, or an integer one), it is by now a
// matmul of two dequantised operands.

#include "ops/linalg/matmul.h"
#include "ops/quantized/quantized_gemm.h"
#include "passes/rules.h"
#include "passes/simplify/keep_quantized.h"

namespace tenon {
namespace {

using enum ElementType;

constexpr size_t scale_input = 1;
constexpr size_t zero_input = 2;

bool is_real_for(const Capabilities& capabilities, ElementType type) {
  return type == float32 || (is_half(type) && capabilities.has_half_quantized_gemm);
}

bool dequantizes_bytes(const Node* node, const Capabilities& capabilities) {
  if (node == nullptr || !capabilities.has_quantized_gemm ||
      !(is_operator(*node, "DequantizeElements") || is_operator(*node, "DequantizeLinear"))) {
    return false;
  }
  const ElementType type = node->inputs[0]->fact.type;
  const Value* scale = node->input(scale_input);
  const bool is_byte = type == int8 || type == uint8 ||
                       (type == float8e4m3fn && capabilities.has_float8_gemm && lacks_zero(*node));
  return is_byte && (scale == nullptr || is_real_for(capabilities, scale->fact.type));
}

/// See Capabilities::has_float8_gemm.
bool has_small_windows(const Node& convolution) {
  constexpr int64_t largest = 8;
  const Shape& filters = convolution.inputs[1]->producer->inputs[0]->fact.constant->shape();
  const auto is_small = [](std::span<const int64_t> sizes) {
    return std::ranges::all_of(sizes, [](int64_t size) { return size <= largest; });
  };
  const Attributes& attributes = convolution.attributes;
  return attributes.integer("group", 1) == 1 && filters.size() <= 4 &&
         is_small(std::span(filters).subspan(2)) && is_small(attributes.integers("strides", {})) &&
         is_small(attributes.integers("dilations", {})) &&
         is_small(attributes.integers("pads", {}));
}

/// True if a scale or zero point of the weights is left out, or is a constant that varies along no
/// axis but that of the filters.
bool is_per_filter(const Node& weights, size_t input, int64_t filter_axis) {
  const Value* parameter = weights.input(input);
  if (parameter == nullptr || !parameter->is_constant()) {
    return parameter == nullptr;
  }
  const Shape& shape = parameter->fact.constant->shape();
  const int64_t rank = weights.inputs[0]->fact.rank();
  const int64_t count = element_count(shape);
  if (std::ssize(shape) > rank || count == 1) {
    return std::ssize(shape) <= rank;
  }
  if (is_operator(weights, "DequantizeLinear")) {
    return weights.attributes.integer("block_size", 0) == 0 &&
           (weights.attributes.integer("axis", 1) + rank) % rank == filter_axis;
  }
  const int64_t axis = filter_axis - (rank - std::ssize(shape));
  return axis >= 0 && shape[axis] == count &&
         weights.inputs[0]->fact.constant->shape()[filter_axis] == count;
}

/// uint8 weights move down by 128, and so do their zero points.
Value* signed_weights(Builder& builder, Value* quants) {
  if (quants->fact.type != uint8) {
    return quants;
  }
  const Tensor& given = quants->fact.constant.value();
  Tensor shifted(int8, given.shape());
  std::ranges::transform(given.values<std::uint8_t>(), shifted.values<std::int8_t>().begin(),
                         [](int quant) { return static_cast<std::int8_t>(quant - 128); });
  return builder.constant(shifted);
}

/// Null if all are 0.
Value* signed_zeros(Builder& builder, const Node& weights, int64_t filters) {
  const Value* given = weights.input(zero_input);
  Integers zeros = given == nullptr ? Integers{0} : elements_of<int64_t>(*given->fact.constant);
  zeros.resize(filters, zeros[0]);
  for (int64_t& zero : zeros) {
    zero -= weights.inputs[0]->fact.type == uint8 ? 128 : 0;
  }
  const bool are_all_zero = std::ranges::count(zeros, 0) == filters;
  return are_all_zero ? nullptr : builder.constant(make_tensor(int32, {filters}, zeros));
}

Value* widened(Builder& builder, Value* value) {
  return value != nullptr && is_half(value->fact.type) ? builder.cast(value, float32) : value;
}

Value* joint_scales(Builder& builder, Value* input_scale, Value* weight_scales) {
  if (weight_scales == nullptr) {
    return input_scale;
  }
  Value* flat = builder.add("Reshape", {weight_scales, builder.integers({-1})});
  return input_scale == nullptr ? flat : builder.add("Mul", {input_scale, flat});
}

}  // namespace

bool dequantizes_weights(const Node& node, const Capabilities& capabilities) {
  return dequantizes_bytes(&node, capabilities) && node.inputs[0]->is_constant() &&
         node.inputs[0]->fact.rank() >= 2;
}

/// The activations have one scale and one zero point. The weights are constant, not empty, and have
/// one of each or one for each filter. The result is real, or int32 if nothing is scaled.
bool recognize_quantized_gemm(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const bool is_matmul = is_operator(node, "MatMul");
  if (!is_matmul && !is_operator(node, "Conv") && !is_operator(node, "IntegerConv")) {
    return false;
  }
  const Node* left = made_by(node.inputs[0], "DequantizeElements");
  const Node* right = node.inputs[1]->producer;
  const ElementType type = node.output()->fact.type;
  const Capabilities& capabilities = rewrite.capabilities;
  if (!dequantizes_bytes(left, capabilities) || right == nullptr ||
      !dequantizes_weights(*right, capabilities) ||
      (!is_real_for(capabilities, type) && type != int32) || !node.output()->fact.shape ||
      node.input(Epilogue::residual) != nullptr) {
    return false;
  }
  const bool is_float8 = left->inputs[0]->fact.type == float8e4m3fn;
  if (is_float8 != (right->inputs[0]->fact.type == float8e4m3fn) ||
      (is_float8 && !is_matmul && !has_small_windows(node))) {
    return false;
  }
  const auto is_scalar = [](const Value* value) {
    return value == nullptr || value->fact.rank() == 0;
  };
  const Tensor& weights = right->inputs[0]->fact.constant.value();
  const int64_t filter_axis = is_matmul && !node.attributes.flag(transpose_right_attribute) ? 1 : 0;
  if (!is_scalar(left->input(scale_input)) || !is_scalar(left->input(zero_input)) ||
      weights.size() == 0 || (is_matmul && weights.shape().size() != 2) ||
      !is_per_filter(*right, scale_input, filter_axis) ||
      !is_per_filter(*right, zero_input, filter_axis)) {
    return false;
  }

  Builder& builder = rewrite.builder;
  Attributes attributes = node.attributes;
  attributes.set(
      QuantizedForm::attribute,
      std::any(QuantizedForm{.gives_sums = type == int32, .real = is_half(type) ? type : float32}));
  std::vector<Value*> inputs(QuantizedGemm::input_count);
  inputs[0] = left->inputs[0];
  inputs[1] = signed_weights(builder, right->inputs[0]);
  if (filter_axis == 1) {
    inputs[1] = builder.add("Transpose", {inputs[1]}, {{"perm", Integers{1, 0}}});
    attributes.set(transpose_right_attribute, int64_t{1});
  }
  inputs[Epilogue::bias] = widened(builder, node.input(Epilogue::bias));
  if (!is_float8) {
    inputs[QuantizedGemm::input_zero_point] = left->input(zero_input);
    inputs[QuantizedGemm::weight_zeros] =
        signed_zeros(builder, *right, weights.shape()[filter_axis]);
  }
  inputs[QuantizedGemm::scales] = joint_scales(builder, widened(builder, left->input(scale_input)),
                                               widened(builder, right->input(scale_input)));
  return rewrite.replace(
      builder.add(is_matmul ? "QuantizedMatMul" : "QuantizedConv", inputs, attributes));
}

}  // namespace tenon
