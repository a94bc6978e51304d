// Matmuls of 8-bit values, and the layers that are built on them.

#include "ops/framework/builder.h"
#include "ops/framework/inference.h"
#include "ops/quantized/quantized_import.h"

namespace tenon {
namespace {

using enum ElementType;

Value* scaled(Builder& builder, Value* sums, Value* scale) {
  return builder.add("Mul", {builder.cast(sums, float32), scale});
}

/// The matmul in real numbers, of the right scale's type. The bias may be null.
Value* dequantized_matmul(Builder& builder, const Quantized& left, const Quantized& right,
                          Value* bias) {
  require_bytes(left.quants);
  require_bytes(right.quants);
  Value* sums = multiply_quants(builder, left, right);
  Value* result = scaled(builder, sums, product_scale(builder, left, right));
  if (bias != nullptr) {
    result = builder.add("Add", {result, builder.cast(bias, float32)});
  }
  return builder.cast(result, right.scale->fact.type);
}

/// ONNX Runtime's fusion does not know which factor of the scale is whose, so the columns' may come
/// first. Both just broadcast against the result.
void import_integer_to_float(Import& node) {
  const std::optional<Dims>& first = node.inputs[2]->fact.shape;
  if (!first || (!first->empty() && first->back() != 1)) {
    node.inputs[3] = node.builder.add("Mul", {node.inputs[2], node.inputs[3]});
    node.inputs[2] = node.builder.scalar(node.inputs[2]->fact.type, 1);
  }
  node.results = {dequantized_matmul(node.builder, {node.inputs[0], node.inputs[2], node.input(4)},
                                     {node.inputs[1], node.inputs[3], node.input(5)},
                                     node.input(6))};
}

void import_dynamic_matmul(Import& node) {
  node.results = {
      dequantized_matmul(node.builder, quantize_dynamically(node.builder, node.inputs[0]),
                         {node.inputs[1], node.inputs[2], node.input(3)}, node.input(4))};
}

void import_gemm(Import& node) {
  Builder& builder = node.builder;
  const auto operand = [&](size_t first, std::string_view flag) {
    Value* quants = node.inputs[first];
    require_bytes(quants);
    if (quants->fact.shape && quants->fact.rank() != 2) {
      reject("input {} must be a matrix, and is {}", first, quants->fact.description());
    }
    if (node.attributes.flag(flag)) {
      quants = builder.add("Transpose", {quants}, {{"perm", Integers{1, 0}}});
    }
    return Quantized{quants, node.inputs[first + 1], node.input(first + 2)};
  };
  const Quantized left = operand(0, "transA");
  const Quantized right = operand(3, "transB");
  Value* sums = multiply_quants(builder, left, right);
  if (node.input(6) != nullptr) {
    sums = builder.add("Add", {sums, node.inputs[6]});
  }
  Value* alpha = builder.scalar(float32, node.attributes.real("alpha", 1));
  Value* scale = builder.add("Mul", {product_scale(builder, left, right), alpha});
  if ((node.input(7) == nullptr) != (node.input(8) == nullptr)) {
    reject("it needs both an output scale and an output zero point, or neither");
  }
  if (node.input(7) == nullptr) {
    node.results = {scaled(builder, sums, scale)};
    return;
  }
  require_bytes(node.inputs[8]);
  node.results = {requantize(builder, sums, scale, node.inputs[7], node.inputs[8])};
}

void import_attention(Import& node) {
  if (node.attributes.flag("do_rotary")) {
    node.remark("do_rotary is ignored, as it is by ONNX Runtime");
    node.attributes.erase("do_rotary");
  }
  Builder& builder = node.builder;
  const auto real = [&](size_t quants, size_t scale, size_t zero_point) {
    require_bytes(node.inputs[quants]);
    Value* value =
        dequantize(builder, node.inputs[quants], node.inputs[scale], node.input(zero_point));
    return builder.cast(value, node.inputs[2]->fact.type);
  };
  node.results =
      import_as(node, "com.microsoft.Attention", 1,
                {real(0, 3, 6), real(1, 4, 7), node.inputs[2], node.input(5), node.input(8)});
}

/// Only the weights are quantised here: the input and the state keep their precision.
void import_lstm(Import& node) {
  Builder& builder = node.builder;
  const auto weights = [&](size_t index, size_t scale) {
    require_bytes(node.inputs[index]);
    if (node.input(scale) == nullptr || node.input(scale + 1) == nullptr) {
      reject("input {} needs its scale and its zero point", index);
    }
    // The parameters are [directions] or [directions, 4 * hidden size].
    Value* quants = builder.add("Transpose", {node.inputs[index]}, {{"perm", Integers{0, 2, 1}}});
    Value* scales = builder.align_to_axis(node.inputs[scale], quants, 0);
    return dequantize(builder, quants, scales,
                      builder.align_to_axis(node.inputs[scale + 1], quants, 0));
  };
  std::vector<Value*> inputs = node.inputs;
  inputs.resize(8);
  inputs[1] = weights(1, 8);
  inputs[2] = weights(2, 10);
  node.results = import_as(node, "LSTM", 14, inputs);
}

}  // namespace

constexpr auto quantized_matmul_table = std::to_array<Operator>({
    {.name = "com.microsoft.MatMulIntegerToFloat",
     .min_inputs = 4,
     .max_inputs = 7,
     .import = import_integer_to_float},
    {.name = "com.microsoft.DynamicQuantizeMatMul",
     .min_inputs = 3,
     .max_inputs = 5,
     .import = import_dynamic_matmul},
    {.name = "com.microsoft.QGemm",
     .min_inputs = 5,
     .max_inputs = 9,
     .attributes = "alpha transA transB",
     .import = import_gemm},
    {.name = "com.microsoft.QAttention",
     .min_inputs = 5,
     .max_inputs = 9,
     .max_outputs = 2,
     .attributes =
         "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional",
     .import = import_attention},
    {.name = "com.microsoft.DynamicQuantizeLSTM",
     .min_inputs = 3,
     .max_inputs = 12,
     .max_outputs = 3,
     .attributes =
         "activation_alpha activation_beta activations clip direction hidden_size input_forget",
     .import = import_lstm},
});
extern constexpr OperatorTable quantized_matmul_operators = quantized_matmul_table;

}  // namespace tenon
