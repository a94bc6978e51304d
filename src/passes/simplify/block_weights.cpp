// The constant weights of MatMulNBits. They stay quantised where a back end has kernels for
// that, and become floats elsewhere.

#include <bit>

#include "base/numeric/round_to_half.h"
#include "ops/linalg/matmul.h"
#include "ops/microsoft/block_matrix.h"
#include "ops/quantized/quantized_import.h"
#include "passes/rules.h"

namespace tenon {
namespace {

using enum ElementType;

bool has_constant_inputs(const Node& node) {
  return std::ranges::all_of(
      node.inputs, [](const Value* input) { return input == nullptr || input->is_constant(); });
}

/// The quantised values as BlockMatMul takes them. Those of other widths grow to the next that it
/// has.
Tensor words_of(const BlockMatrix& matrix, const Tensor& quants, const BlockMatMul& matmul) {
  const int64_t k_size = matrix.blocks() * matrix.block_size;
  const Shape shape = {matrix.rows, k_size / matmul.quants_per_word()};
  if (matrix.bits == matmul.bits) {
    const auto owner = std::make_shared<Tensor>(quants);
    return Tensor::borrow(int32, shape, owner->data(), owner);
  }
  Tensor words(int32, shape);
  const std::uint8_t* bytes = quants.values<std::uint8_t>().data();
  int64_t next = 0;
  for (std::int32_t& word : words.values<std::int32_t>()) {
    word = 0;
    for (int64_t shift = 0; shift < 32; shift += matmul.bits) {
      word |= matrix.quant_at(bytes, next++) << shift;
    }
  }
  return words;
}

Tensor zeros_of(const BlockMatrix& matrix, const Value* given) {
  Tensor zeros(float32, {matrix.rows, matrix.blocks()});
  const Tensor* tensor = given == nullptr ? nullptr : &given->fact.constant.value();
  for (int64_t row = 0; row < matrix.rows; ++row) {
    std::ranges::copy(matrix.zero_points_of_row(tensor, row),
                      zeros.values<float>().data() + row * matrix.blocks());
  }
  return zeros;
}

}  // namespace

/// The weights are constant and not empty, and their blocks are in order and a power of two long.
bool recognize_block_matmul(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const Node* weights =
      is_operator(node, "MatMul") ? made_by(node.inputs[1], "DequantizeMatrix") : nullptr;
  const ElementType type = node.output()->fact.type;
  if (weights == nullptr || !has_constant_inputs(*weights) ||
      weights->input(BlockMatrix::groups) != nullptr || (type != float32 && !is_half(type))) {
    return false;
  }
  const BlockMatrix matrix(weights->attributes);
  const Tensor& quants = weights->inputs[BlockMatrix::quants]->fact.constant.value();
  if (quants.size() == 0 || matrix.block_size < 16 ||
      !std::has_single_bit(static_cast<std::uint64_t>(matrix.block_size))) {
    return false;
  }
  constexpr int64_t int8_level = 4;
  const BlockMatMul matmul{matrix.k_size, matrix.bits <= 4 ? 4 : 8, matrix.block_size,
                           weights->attributes.integer("accuracy_level", 0) == int8_level};
  Builder& builder = rewrite.builder;
  std::vector<Value*> inputs(BlockMatMul::zeros + 1);
  const ElementType working = rewrite.capabilities.widens_halves ? float32 : type;
  inputs[0] = builder.cast(node.inputs[0], working);
  inputs[1] = builder.constant(words_of(matrix, quants, matmul));
  inputs[BlockMatMul::scales] =
      builder.add("Reshape", {builder.cast(weights->inputs[BlockMatrix::scales], working),
                              builder.integers({matrix.rows, matrix.blocks()})});
  if (const Value* zeros = weights->input(BlockMatrix::zero_points);
      zeros != nullptr || matrix.bits != matmul.bits) {
    const Tensor floats = zeros_of(matrix, zeros);
    inputs[BlockMatMul::zeros] =
        builder.constant(working == float32 ? floats : round_to_half(floats, working, 1));
  }
  Attributes attributes = node.attributes;
  attributes.set(block_format_attribute, std::any(matmul));
  Value* gemm = builder.add("BlockMatMul", inputs, attributes);
  return rewrite.replace(working == type ? gemm : narrow_lazily(builder, gemm, type));
}

bool dequantize_block_weights(Rewrite& rewrite) {
  const Node& node = rewrite.node;
  const std::optional<Tensor> weights =
      is_operator(node, "DequantizeMatrix") ? compute_if_constant(node) : std::nullopt;
  return weights && rewrite.replace(rewrite.builder.constant(*weights));
}

}  // namespace tenon
