// The constant weights of MatMulNBits, QMoE and a blocked DequantizeLinear. They stay quantised
// where a back end has kernels for that, and become floats elsewhere.

#include <bit>

#include "base/numeric/elements.h"
#include "base/numeric/round_to_half.h"
#include "ops/linalg/matmul.h"
#include "ops/microsoft/block_matrix.h"
#include "ops/microsoft/mixture_of_experts.h"
#include "ops/quantized/quantized_import.h"
#include "passes/rules.h"

namespace tenon {
namespace {

using enum ElementType;

bool has_constant_inputs(const Node& node) {
  return std::ranges::all_of(
      node.inputs, [](const Value* input) { return input == nullptr || input->is_constant(); });
}

/// The weights are constant and not empty, and their blocks are in order. A block is a power of two
/// long, or a whole row, which is then cut into blocks that share its scale.
std::optional<BlockMatMul> kernel_format_of(const Node* weights) {
  if (weights == nullptr || !has_constant_inputs(*weights) ||
      weights->input(BlockMatrix::groups) != nullptr ||
      weights->inputs[BlockMatrix::quants]->fact.constant->size() == 0) {
    return std::nullopt;
  }
  const BlockMatrix matrix(weights->attributes);
  const bool suits =
      matrix.block_size >= 16 && std::has_single_bit(static_cast<std::uint64_t>(matrix.block_size));
  const ElementType type = weights->output()->fact.type;
  if ((!suits && matrix.blocks() > 1) || (type != float32 && !is_half(type))) {
    return std::nullopt;
  }
  constexpr int64_t int8_level = 4;
  constexpr int64_t cut_size = 64;
  return BlockMatMul{matrix.k_size, matrix.bits <= 4 ? 4 : 8, suits ? matrix.block_size : cut_size,
                     weights->attributes.integer("accuracy_level", 0) == int8_level};
}

/// The quantised values as BlockMatMul takes them. Those of other widths grow to the next that it
/// has.
Tensor words_of(const BlockMatrix& matrix, const Tensor& quants, const BlockMatMul& matmul) {
  const int64_t row_words = round_up(matrix.k_size, matmul.block_size) / matmul.quants_per_word();
  const Shape shape = matrix.shape_with(row_words);
  if (matrix.bits == matmul.bits && matrix.row_bytes() == row_words * 4) {
    const auto owner = std::make_shared<Tensor>(quants);
    return Tensor::borrow(int32, shape, owner->data(), owner);
  }
  Tensor words(int32, shape);
  std::int32_t* word = words.values<std::int32_t>().data();
  for (int64_t row = 0; row < matrix.rows; ++row) {
    const std::uint8_t* bytes = quants.values<std::uint8_t>().data() + row * matrix.row_bytes();
    for (int64_t k = 0; k < row_words * matmul.quants_per_word(); ++word) {
      *word = 0;
      for (int64_t shift = 0; shift < 32; shift += matmul.bits, ++k) {
        *word |= k < matrix.k_size ? matrix.quant_at(bytes, k) << shift : 0;
      }
    }
  }
  return words;
}

/// A value for each of the kernel's blocks, from those that of_row() gives for the file's.
Tensor by_block(const BlockMatrix& matrix, const BlockMatMul& matmul, ElementType type,
                FunctionRef<std::vector<double>(int64_t)> of_row) {
  const int64_t blocks = ceil_div(matrix.k_size, matmul.block_size);
  Tensor floats(float32, matrix.shape_with(blocks));
  for (int64_t row = 0; row < matrix.rows; ++row) {
    std::vector<double> values = of_row(row);
    values.resize(blocks, values.back());
    std::ranges::copy(values, floats.values<float>().data() + row * blocks);
  }
  return type == float32 ? floats : round_to_half(floats, type, 1);
}

struct BlockOperands {
  Value* words;
  Value* scales;
  Value* zeros = nullptr;
};

BlockOperands operands_of(Builder& builder, const Node& weights, const BlockMatMul& matmul,
                          ElementType type) {
  const BlockMatrix matrix(weights.attributes);
  Value* scales = weights.inputs[BlockMatrix::scales];
  if (matmul.block_size == matrix.block_size) {
    scales = builder.reshape(builder.cast(scales, type), matrix.shape_with(matrix.blocks()));
  } else {
    const std::vector<double> all = elements_of<double>(scales->fact.constant.value());
    scales = builder.constant(
        by_block(matrix, matmul, type, [&](int64_t row) { return std::vector{all[row]}; }));
  }
  const Tensor& quants = weights.inputs[BlockMatrix::quants]->fact.constant.value();
  BlockOperands operands{builder.constant(words_of(matrix, quants, matmul)), scales};
  if (const Value* zeros = weights.input(BlockMatrix::zero_points);
      zeros != nullptr || matrix.bits != matmul.bits) {
    const Tensor* given = zeros == nullptr ? nullptr : &zeros->fact.constant.value();
    operands.zeros = builder.constant(by_block(
        matrix, matmul, type, [&](int64_t row) { return matrix.zero_points_of_row(given, row); }));
  }
  return operands;
}

/// One of the lines of a matrix that run along `axis`.
Run line_of(const Tensor& matrix, int64_t axis, int64_t line) {
  const Shape& shape = matrix.shape();
  return axis == 1 ? Run{line * shape[1], shape[1]} : Run{line, shape[0], shape[1]};
}

/// A matrix with a row for each line along `axis`, and `shift` added.
Tensor lines_as_rows(const Tensor& matrix, int64_t axis, ElementType type, double shift) {
  Tensor rows(type, {matrix.shape()[1 - axis], matrix.shape()[axis]});
  std::vector<double> values(rows.shape()[1]);
  for (int64_t row = 0; row < rows.shape()[0]; ++row) {
    load_elements(matrix.type(), matrix.data(), line_of(matrix, axis, row), values.data());
    for (double& value : values) {
      value += shift;
    }
    store_elements(type, rows.data(), line_of(rows, 1, row), values.data());
  }
  return rows;
}

/// The same, as the bytes of a BlockMatrix.
Tensor packed_rows(const Tensor& quants, int64_t axis, const BlockMatrix& matrix, int64_t shift) {
  Tensor bytes(uint8, {matrix.rows, matrix.row_bytes()});
  Integers values(matrix.blocks() * matrix.block_size);
  const int64_t in_a_byte = 8 / matrix.bits;
  std::uint8_t* next = bytes.values<std::uint8_t>().data();
  for (int64_t row = 0; row < matrix.rows; ++row) {
    load_elements(quants.type(), quants.data(), line_of(quants, axis, row), values.data());
    for (int64_t k = 0; k < std::ssize(values); k += in_a_byte) {
      const int64_t high = in_a_byte == 2 ? values[k + 1] + shift : 0;
      *next++ = static_cast<std::uint8_t>(values[k] + shift + 16 * high);
    }
  }
  return bytes;
}

}  // namespace

/// A DequantizeLinear of a constant matrix in 4 or 8 bits, in blocks that suit the kernels.
bool recognize_block_weights(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  if (!is_operator(node, "DequantizeLinear") || !has_constant_inputs(node)) {
    return false;
  }
  const Tensor& quants = node.inputs[0]->fact.constant.value();
  const Tensor& scales = node.inputs[1]->fact.constant.value();
  const Value* zeros = node.input(2);
  const ElementType type = quants.type();
  const int64_t block = node.attributes.integer("block_size", 0);
  if (block < 16 || !std::has_single_bit(static_cast<std::uint64_t>(block)) ||
      quants.shape().size() != 2 || quants.size() < block || scales.size() <= 1 ||
      (type != int4 && type != uint4 && type != int8 && type != uint8) ||
      scales.type() != node.output()->fact.type ||
      (zeros != nullptr && zeros->fact.constant->shape() != scales.shape())) {
    return false;
  }
  const int64_t axis = resolve_axis(node.attributes.integer("axis", 1), 2);
  const int64_t bits = bits_of(type);
  const Attributes attributes = {{"N", quants.shape()[1 - axis]},
                                 {"K", quants.shape()[axis]},
                                 {"block_size", block},
                                 {"bits", bits}};
  const BlockMatrix matrix(attributes);
  // Signed values move up to the middle, which is a BlockMatrix's zero point by default.
  const int64_t shift = type == int4 || type == int8 ? int64_t{1} << (bits - 1) : 0;
  Builder& builder = rewrite.builder;
  std::vector<Value*> inputs = {builder.constant(packed_rows(quants, axis, matrix, shift)),
                                builder.constant(lines_as_rows(scales, axis, scales.type(), 0))};
  if (zeros != nullptr) {
    const auto offset = static_cast<double>(shift);
    inputs.push_back(builder.constant(lines_as_rows(*zeros->fact.constant, axis, float32, offset)));
  } else if (shift == 0) {
    inputs.push_back(
        builder.constant(make_tensor(float32, {scales.size()}, Integers(scales.size()))));
  }
  Value* rows = builder.add("DequantizeMatrix", inputs, attributes);
  return rewrite.replace(axis == 1 ? rows
                                   : builder.add("Transpose", {rows}, {{"perm", Integers{1, 0}}}));
}

bool recognize_block_matmul(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  if (!is_operator(node, "MatMul")) {
    return false;
  }
  const Value* right = node.inputs[1];
  bool is_by_column = node.attributes.flag(transpose_right_attribute);
  for (const Node* turn = made_by(right, "Transpose");
       turn != nullptr && turn->attributes.integers("perm", {}) == Integers{1, 0};
       turn = made_by(right, "Transpose")) {
    right = turn->inputs[0];
    is_by_column = !is_by_column;
  }
  const Node* weights = is_by_column ? made_by(right, "DequantizeMatrix") : nullptr;
  const std::optional<BlockMatMul> matmul = kernel_format_of(weights);
  if (!matmul) {
    return false;
  }
  Builder& builder = rewrite.builder;
  const ElementType type = node.output()->fact.type;
  const ElementType working = rewrite.capabilities.widens_halves ? float32 : type;
  const auto [words, scales, zeros] = operands_of(builder, *weights, *matmul, working);
  Attributes attributes = node.attributes;
  attributes.set(transpose_right_attribute, int64_t{1});
  attributes.set(block_format_attribute, std::any(*matmul));
  Value* gemm = builder.add(
      "BlockMatMul",
      {builder.cast(node.inputs[0], working), words, nullptr, nullptr, scales, zeros}, attributes);
  return rewrite.replace(working == type ? gemm : narrow_lazily(builder, gemm, type));
}

/// A MoE, all of whose layers suit the kernels.
bool recognize_block_experts(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const auto weights_of = [&](experts::Input layer) {
    return made_by(node.input(layer), "DequantizeMatrix");
  };
  const auto suits = [&](experts::Input layer) {
    return node.input(layer) == nullptr || kernel_format_of(weights_of(layer));
  };
  if (!is_operator(node, "com.microsoft.MoE") || !std::ranges::all_of(experts::layers, suits)) {
    return false;
  }
  Builder& builder = rewrite.builder;
  std::vector<Value*> inputs(experts::input_count);
  Attributes attributes = node.attributes;
  for (const experts::Input layer : experts::layers) {
    if (const std::optional<BlockMatMul> matmul = kernel_format_of(weights_of(layer))) {
      const auto [words, scales, zeros] =
          operands_of(builder, *weights_of(layer), *matmul, float32);
      inputs[layer] = words;
      inputs[experts::scales_of(layer)] = scales;
      inputs[experts::scales_of(layer) + 1] = zeros;
      attributes.set(experts::format_attribute_of(layer), std::any(*matmul));
    }
  }
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    if (inputs[index] == nullptr && node.inputs[index] != nullptr) {
      inputs[index] = builder.cast(node.inputs[index], float32);
    }
  }
  return rewrite.replace(narrow_lazily(
      builder, builder.add("com.microsoft.MoE", inputs, attributes), node.output()->fact.type));
}

bool dequantize_block_weights(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const std::optional<Tensor> weights =
      is_operator(node, "DequantizeMatrix") ? compute_if_constant(node) : std::nullopt;
  return weights && rewrite.replace(rewrite.builder.constant(*weights));
}

}  // namespace tenon
