// The constant weights of MatMulNBits and QMoE. They stay quantised where a back end has kernels
// for that, and become floats elsewhere.

#include <bit>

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

}  // namespace

bool recognize_block_matmul(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const Node* weights =
      is_operator(node, "MatMul") ? made_by(node.inputs[1], "DequantizeMatrix") : nullptr;
  const std::optional<BlockMatMul> matmul = kernel_format_of(weights);
  if (!matmul) {
    return false;
  }
  Builder& builder = rewrite.builder;
  const ElementType type = node.output()->fact.type;
  const ElementType working = rewrite.capabilities.widens_halves ? float32 : type;
  const auto [words, scales, zeros] = operands_of(builder, *weights, *matmul, working);
  Attributes attributes = node.attributes;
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
