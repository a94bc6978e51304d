// MatMulNBits: weights of a few bits, with a scale for each block of them. It is read as
// a MatMul of dequantised weights, and a rewrite makes a BlockMatMul of that.

#include "base/numeric/elements.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/linalg/matmul.h"
#include "ops/microsoft/block_matrix.h"

namespace tenon {
namespace {

using enum ElementType;

ElementType matrix_type(const Inference& inference) {
  const ElementType type = inference.input(BlockMatrix::scales).type;
  if (inference.input(BlockMatrix::quants).type != uint8 || !is_float(type)) {
    reject("its weights must be uint8 and its scales floats");
  }
  return type;
}

void matrix_shape(Inference& inference) {
  const BlockMatrix matrix(inference.attributes);
  const Shape shape = matrix.shape_with(matrix.k_size);
  inference.set_shape({shape.begin(), shape.end()});
  // Weights with no elements stand for zeros.
  if (!known_to_differ(product(inference.shape(BlockMatrix::quants)), 0)) {
    return;
  }
  const auto require_count = [&](size_t index, std::string_view name, int64_t count) {
    if (known_to_differ(product(inference.shape(index)), count)) {
      reject("its {} are {}, and must have {} elements", name, inference.input(index).description(),
             count);
    }
  };
  require_count(BlockMatrix::quants, "weights", checked_multiply(matrix.rows, matrix.row_bytes()));
  require_count(BlockMatrix::scales, "scales", matrix.rows * matrix.blocks());
  if (inference.has(BlockMatrix::zero_points)) {
    const bool is_packed = inference.input(BlockMatrix::zero_points).type == uint8;
    require_count(BlockMatrix::zero_points, "zero points",
                  matrix.rows * (is_packed ? matrix.zero_point_bytes() : matrix.blocks()));
  }
  if (inference.has(BlockMatrix::groups) &&
      product(inference.shape(BlockMatrix::groups)) != matrix.blocks() * matrix.block_size) {
    require_count(BlockMatrix::groups, "group indices", matrix.k_size);
  }
}

/// For each position in a row, the block whose scale and zero point it takes.
Integers blocks_by_position(const Computation& computation, const BlockMatrix& matrix) {
  Integers blocks(matrix.k_size);
  for (int64_t position = 0; position < matrix.k_size; ++position) {
    blocks[position] = position / matrix.block_size;
  }
  if (computation.has(BlockMatrix::groups)) {
    const Tensor& groups = computation.tensor(BlockMatrix::groups);
    load_elements(groups.type(), groups.data(), {.count = matrix.k_size}, blocks.data());
  }
  for (const int64_t block : blocks) {
    if (block < 0 || block >= matrix.blocks()) {
      fail_index(block, matrix.blocks());
    }
  }
  return blocks;
}

void dequantize_matrix(Computation& computation) {
  const BlockMatrix matrix(computation.attributes());
  const auto quants = computation.tensor(BlockMatrix::quants).values<std::uint8_t>();
  const Tensor& all_scales = computation.tensor(BlockMatrix::scales);
  Tensor result(computation.output_type(), computation.output_shape());
  computation.results = {result};
  if (quants.empty()) {
    std::fill_n(static_cast<std::byte*>(result.data()), result.byte_size(), std::byte{0});
    return;
  }
  const Integers blocks = blocks_by_position(computation, matrix);
  const Tensor* given_zeros = computation.has(BlockMatrix::zero_points)
                                  ? &computation.tensor(BlockMatrix::zero_points)
                                  : nullptr;
  std::vector<double> scales(matrix.blocks());
  std::vector<double> values(matrix.k_size);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    load_elements(all_scales.type(), all_scales.data(), {row * matrix.blocks(), matrix.blocks()},
                  scales.data());
    const std::vector<double> zero_points = matrix.zero_points_of_row(given_zeros, row);
    const std::uint8_t* bytes = quants.data() + row * matrix.row_bytes();
    for (int64_t k = 0; k < matrix.k_size; ++k) {
      values[k] = (matrix.quant_at(bytes, k) - zero_points[blocks[k]]) * scales[blocks[k]];
    }
    store_elements(result.type(), result.data(), {row * matrix.k_size, matrix.k_size},
                   values.data());
  }
}

void import_matmul(Import& node) {
  Builder& builder = node.builder;
  if (const int64_t layout = node.attributes.integer("weight_prepacked", 0); layout != 0) {
    node.inputs[1] = from_cutlass_layout(builder, node.inputs[1], node.attributes, layout == 2);
  }
  Value* weights =
      builder.add("DequantizeMatrix",
                  {node.inputs[1], node.inputs[2], node.input(3), node.input(4)}, node.attributes);
  Attributes attributes;
  attributes.set(transpose_right_attribute, int64_t{1});
  Value* gemm = builder.add("MatMul", {node.inputs[0], weights}, attributes);
  node.results = {node.input(5) == nullptr ? gemm : builder.add("Add", {gemm, node.inputs[5]})};
}

const BlockMatMul& format_of(const Attributes& attributes) {
  return *attributes.attached<BlockMatMul>(block_format_attribute);
}

void block_matmul_shape(Inference& inference) {
  const Dims weights = {format_of(inference.attributes).k_size, inference.shape(1)[0]};
  std::optional<Dims> shape = matmul_result_shape(inference.shape(0), weights);
  if (!shape) {
    reject("cannot multiply {} by weights of shape {}", inference.input(0).description(),
           to_string(weights));
  }
  set_gemm_shape(inference, std::move(*shape));
}

void lower_block_matmul(Lowering& lowering) {
  lower_gemm(lowering, arrange_rows(lowering), [&](const Epilogue& epilogue) -> Primitive {
    BlockMatMul matmul = format_of(lowering.attributes());
    matmul.epilogue = epilogue;
    return matmul;
  });
}

WeightUse block_matmul_weight_use(const Node& /*node*/, size_t input) {
  const bool is_by_column = input == 1 || input >= BlockMatMul::scales;
  return {is_by_column ? WeightUse::Kind::block_quants : WeightUse::Kind::plain};
}

}  // namespace

constexpr auto matmul_nbits_table = std::to_array<Operator>({
    {.name = "com.microsoft.MatMulNBits",
     .min_inputs = 3,
     .max_inputs = 6,
     .attributes = "K N accuracy_level bits block_size weight_prepacked",
     .import = import_matmul},
    {.name = "DequantizeMatrix",
     .internal = true,
     .type = matrix_type,
     .shape = matrix_shape,
     .compute = dequantize_matrix},
    {.name = "BlockMatMul",
     .internal = true,
     .traits = {.role = Role::gemm,
                .scale_inputs = InputSet::only(BlockMatMul::scales),
                .row_inputs = matmul_row_inputs},
     .shape = block_matmul_shape,
     .lower = lower_block_matmul,
     .weight_use = block_matmul_weight_use},
});
extern constexpr OperatorTable matmul_nbits_operators = matmul_nbits_table;

}  // namespace tenon
