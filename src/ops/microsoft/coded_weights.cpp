// Matmuls by weights in FP4, FP8 or bitsandbytes' formats. The weights become floats at load.

#include "ops/microsoft/coded_weights.h"

#include <numeric>

#include "ops/framework/attribute_lists.h"
#include "ops/framework/computation.h"
#include "ops/framework/expectations.h"
#include "ops/framework/quantity.h"
#include "ops/linalg/matmul.h"
#include "ops/quantized/quantized_import.h"

namespace tenon {
namespace {

using enum ElementType;

enum Input : std::uint8_t { codes_input, scales_input, factors_input };

int64_t codes_per_byte(const CodedWeights& format) {
  return format.table.size() == 16 ? 2 : 1;
}

Shape scales_shape(const CodedWeights& format) {
  return {format.shape[0], ceil_div(format.shape[1], format.block_rows),
          ceil_div(format.shape[2], format.block_columns)};
}

void decoded_shape(Inference& inference) {
  const auto& format = prepared<CodedWeights>(inference.attributes);
  const auto require_count = [&](Input input, std::string_view name, int64_t count) {
    if (inference.has(input) && known_to_differ(product(inference.shape(input)), count)) {
      reject("its {} are {}, and must have {} elements", name, inference.input(input).description(),
             count);
    }
  };
  if (bits_of(inference.input(codes_input).type) != 8) {
    reject("its weights must be bytes, and are {}", inference.input(codes_input).description());
  }
  require_count(codes_input, "weights",
                ceil_div(element_count(format.shape), codes_per_byte(format)));
  require_count(scales_input, "scales", element_count(scales_shape(format)));
  require_count(factors_input, "global scales", format.shape[0]);
  inference.set_shape({format.shape.begin(), format.shape.end()});
}

void decode(Computation& computation) {
  const auto& format = prepared<CodedWeights>(computation.attributes());
  const int64_t rows = format.shape[1];
  const int64_t columns = format.shape[2];
  const Shape blocks = scales_shape(format);
  const auto numbers = [&](Input input, int64_t count) {
    return computation.has(input) ? counted_elements_of<double>(computation.tensor(input))
                                  : CountedVector<double>(count, 1);
  };
  const CountedVector<double> scales = numbers(scales_input, element_count(blocks));
  const CountedVector<double> factors = numbers(factors_input, blocks[0]);
  const auto* bytes = static_cast<const std::uint8_t*>(computation.tensor(codes_input).data());
  const bool has_nibbles = codes_per_byte(format) == 2;
  Tensor result(format.type, format.shape);
  CountedVector<double> values(std::min(columns, InterruptionPoll::interval));
  for (int64_t line = 0; line < format.shape[0] * rows && columns > 0; ++line) {
    const int64_t matrix = line / rows;
    const int64_t row = line % rows;
    const double* line_scales =
        scales.data() + (matrix * blocks[1] + row / format.block_rows) * blocks[2];
    const int64_t start = format.is_transposed ? matrix * rows * columns + row : line * columns;
    Interruption::check();
    for_each_piece(columns, [&](int64_t first, int64_t count) {
      for (int64_t column = first; column < first + count; ++column) {
        const int64_t place = start + column * (format.is_transposed ? rows : 1);
        const int shift = (place % 2 == 0) == format.starts_in_high_bits ? 4 : 0;
        const int code = has_nibbles ? bytes[place / 2] >> shift & 15 : bytes[place];
        values[column - first] =
            format.table[code] * line_scales[column / format.block_columns] * factors[matrix];
      }
      store_elements(format.type, result.data(), {line * columns + first, count}, values.data());
    });
  }
  computation.results = {result};
}

/// `weights` holds [columns, K].
void multiply(Import& node, Value* left, Value* weights, const Shape& shape, Value* bias) {
  Attributes attributes;
  attributes.set(transpose_right_attribute, node.attributes.integer("transB", 1));
  Value* product =
      node.builder.add("MatMul", {left, node.builder.reshape(weights, shape)}, attributes);
  node.results = {add_within_shape(node.builder, product, bias, "bias")};
}

/// The matrix counts as one long row.
void import_bitsandbytes(Import& node) {
  // The formats' own values; see Dettmers et al., "QLoRA".
  const std::vector<double> fp4 = {0.0,  1.0 / 192,  2.0 / 3,  1,  1.0 / 3,  0.5,  1.0 / 6,  0.25,
                                   -0.0, -1.0 / 192, -2.0 / 3, -1, -1.0 / 3, -0.5, -1.0 / 6, -0.25};
  const std::vector<double> nf4 = {
      -1,         -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0,
      0.07958030, 0.16093020,  0.24611230,  0.33791524,  0.44070983,  0.56261700,  0.72295684,  1};
  const auto kind = node.attributes.required<int64_t>("quant_type");
  if (kind != 0 && kind != 1) {
    reject("quant_type is {}; it must be 0, for FP4, or 1, for NF4", kind);
  }
  const Shape shape = {positive_attribute(node.attributes, "N"),
                       positive_attribute(node.attributes, "K")};
  const CodedWeights format{.table = kind == 0 ? fp4 : nf4,
                            .shape = {1, 1, element_count(shape)},
                            .block_columns = positive_attribute(node.attributes, "block_size"),
                            .starts_in_high_bits = true,
                            .type = node.inputs[0]->fact.type};
  multiply(node, node.inputs[0],
           decode_weights(node.builder, format, node.inputs[1], node.inputs[2], nullptr), shape,
           nullptr);
}

/// Its scales are FP8, in a tensor of bytes.
void import_fp4(Import& node) {
  Builder& builder = node.builder;
  Shape shape = weight_shape(node.inputs[1], 2);
  shape[1] *= 2;
  const Shape blocks = weight_shape(node.inputs[2], 2);
  Value* scales = decode_weights(builder, {table_of(float8e4m3fn), {1, blocks[0], blocks[1]}},
                                 node.inputs[2], nullptr, nullptr);
  const CodedWeights format{.table = table_of(float4e2m1),
                            .shape = {1, shape[0], shape[1]},
                            .block_columns = positive_attribute(node.attributes, "block_size", 16),
                            .type = node.inputs[0]->fact.type};
  multiply(node, node.inputs[0],
           decode_weights(builder, format, node.inputs[1], scales, node.inputs[3]), shape,
           node.input(5));
}

/// With a scale for the left operand, that is rounded to FP8 too.
void import_fp8(Import& node) {
  Builder& builder = node.builder;
  const Shape shape = weight_shape(node.inputs[1], 2);
  const CodedWeights format{.table = table_of(float8e4m3fn),
                            .shape = {1, shape[0], shape[1]},
                            .block_columns = positive_attribute(node.attributes, "block_size", 128),
                            .type = node.inputs[0]->fact.type};
  Value* left = node.inputs[0];
  if (Value* scale = scalar_if_single(builder, node.input(3))) {
    Value* rounded =
        builder.cast(builder.add("Div", {builder.cast(left, float32), scale}), float8e4m3fn);
    left = builder.cast(builder.add("Mul", {builder.cast(rounded, float32), scale}), format.type);
  }
  multiply(node, left, decode_weights(builder, format, node.inputs[1], node.inputs[2], nullptr),
           shape, node.input(4));
}

/// Each column is blocks of 32 weights: a float32 scale, perhaps a zero point, and 16 bytes whose
/// low halves come first.
void import_fpq4(Import& node) {
  Builder& builder = node.builder;
  const Integers sizes = node.inputs[2]->fact.integers().value_or(Integers());
  if (sizes.size() != 2 || sizes[0] < 1 || sizes[1] < 1) {
    reject("B_shape must be a constant of two positive sizes");
  }
  const int64_t head = node.attributes.flag("blk_quant_type", true) ? 5 : 4;
  Value* blocks = builder.reshape(builder.cast(node.inputs[1], int64),
                                  {sizes[1], ceil_div(sizes[0], 32), head + 16});
  const auto bytes = [&](int64_t first, int64_t end) {
    return Quantity{&builder, builder.slice(blocks, 2, first, end)};
  };
  const Quantity bits =
      bytes(0, 1) + bytes(1, 2) * 0x1p8 + bytes(2, 3) * 0x1p16 + bytes(3, 4) * 0x1p24;
  const Quantity scales{&builder, builder.add("BitCast", {bits.cast(uint32).value},
                                              {{"to", static_cast<int64_t>(float32)}})};
  const Quantity pairs = bytes(head, head + 16);
  const Quantity high = pairs / pairs.constant(16);
  const Quantity quants{&builder, builder.add("Concat", {(pairs - high * 16).value, high.value},
                                              {{"axis", int64_t{2}}})};
  const Quantity weights =
      (quants - (head == 5 ? bytes(4, 5) : quants.constant(8))).cast(float32) * scales;
  Value* rows = builder.slice(builder.reshape(weights.value, {sizes[1], -1}), 1, 0, sizes[0]);
  multiply(node, node.inputs[0], rows, {sizes[1], sizes[0]}, nullptr);
}

}  // namespace

std::vector<double> table_of(ElementType narrow) {
  std::vector<std::uint8_t> codes(size_t{1} << bits_of(narrow));
  std::iota(codes.begin(), codes.end(), 0);
  return elements_of<double>(Tensor::borrow(narrow, {std::ssize(codes)}, codes.data()));
}

Value* decode_weights(Builder& builder, CodedWeights format, Value* codes, Value* scales,
                      Value* factors) {
  if (scales == nullptr) {
    format.block_rows = std::max<int64_t>(format.shape[1], 1);
    format.block_columns = std::max<int64_t>(format.shape[2], 1);
  }
  return add_or_compute(builder, "DecodeWeights", {codes, scales, factors},
                        prepare(std::move(format)));
}

Shape weight_shape(const Value* weight, int64_t rank) {
  const std::optional<Shape> shape = weight->fact.fixed_shape();
  if (!shape || std::ssize(*shape) != rank) {
    reject("its quantised weights and their scales need fixed shapes, and one of {} axes is {}",
           rank, weight->fact.description());
  }
  return *shape;
}

constexpr auto coded_weights_table = std::to_array<Operator>({
    {.name = "com.microsoft.MatMulBnb4",
     .min_inputs = 3,
     .max_inputs = 3,
     .attributes = "K N block_size quant_type training_mode transB",
     .import = import_bitsandbytes},
    {.name = "com.microsoft.MatMulBlockQuantizedFp4Weight",
     .min_inputs = 4,
     .max_inputs = 6,
     .attributes = "block_size",
     .import = import_fp4},
    {.name = "com.microsoft.MatMulBlockQuantizedFp8Weight",
     .min_inputs = 3,
     .max_inputs = 5,
     .attributes = "block_size",
     .import = import_fp8},
    {.name = "com.microsoft.MatMulFpQ4",
     .min_inputs = 3,
     .max_inputs = 3,
     .attributes = "blk_quant_type",
     .import = import_fpq4},
    {.name = "DecodeWeights",
     .internal = true,
     .type =
         [](const Inference& inference) {
           return prepared<CodedWeights>(inference.attributes).type;
         },
     .shape = decoded_shape,
     .compute = decode},
});
extern constexpr OperatorTable coded_weights_operators = coded_weights_table;

}  // namespace tenon
