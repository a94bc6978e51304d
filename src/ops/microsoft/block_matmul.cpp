// MatMulNBits: weights of a few bits, with a scale for each block of them. Constant ones become
// floats at load.

#include "base/elements.h"
#include "ops/core/computation.h"
#include "ops/core/quantized.h"
#include "ops/matmul.h"

namespace tenon {
namespace {

using enum ElementType;

/// The weights of MatMulNBits: `rows` of `depth` codes, each row padded to whole blocks.
struct BlockMatrix {
  enum Input : std::uint8_t { codes, scales, zero_points, groups };

  explicit BlockMatrix(const Attributes& attributes)
      : rows(attributes.required<int64_t>("N")),
        depth(attributes.required<int64_t>("K")),
        block_size(attributes.required<int64_t>("block_size")),
        bits(attributes.integer("bits", 4)) {
    constexpr int64_t limit = int64_t{1} << 31;
    if (std::min(rows, depth) < 0 || std::max({rows, depth, block_size}) >= limit || bits < 2 ||
        bits > 8 || block_size <= 0 || block_size % 8 != 0) {
      reject("N {}, K {}, block_size {} and bits {} describe no matrix", rows, depth, block_size,
             bits);
    }
  }

  int64_t blocks() const { return ceil_div(depth, block_size); }
  int64_t row_bytes() const { return blocks() * block_size / 8 * bits; }
  int64_t zero_point_bytes() const { return ceil_div(blocks() * bits, 8); }

  /// Number `index` of a stream of codes that starts from the lowest bit.
  int code_at(const std::uint8_t* bytes, int64_t index) const {
    const int64_t first = index * bits;
    const int pair = bytes[first / 8] | bytes[(first + bits - 1) / 8] << 8;
    return pair >> first % 8 & ((1 << bits) - 1);
  }

  int64_t rows;
  int64_t depth;
  int64_t block_size;
  int64_t bits;
};

ElementType matrix_type(const Inference& inference) {
  const ElementType type = inference.input(BlockMatrix::scales).type;
  if (inference.input(BlockMatrix::codes).type != uint8 || !is_float(type)) {
    reject("its weights must be uint8 and its scales floats");
  }
  return type;
}

void matrix_shape(Inference& inference) {
  const BlockMatrix matrix(inference.attributes);
  inference.set_shape({matrix.rows, matrix.depth});
  // Weights with no elements stand for zeros.
  if (!known_to_differ(product(inference.shape(BlockMatrix::codes)), 0)) {
    return;
  }
  const auto require_count = [&](size_t index, std::string_view name, int64_t count) {
    if (known_to_differ(product(inference.shape(index)), count)) {
      reject("its {} are {}, and must have {} elements", name, inference.input(index).description(),
             count);
    }
  };
  require_count(BlockMatrix::codes, "weights", checked_multiply(matrix.rows, matrix.row_bytes()));
  require_count(BlockMatrix::scales, "scales", matrix.rows * matrix.blocks());
  if (inference.has(BlockMatrix::zero_points)) {
    const bool is_packed = inference.input(BlockMatrix::zero_points).type == uint8;
    require_count(BlockMatrix::zero_points, "zero points",
                  matrix.rows * (is_packed ? matrix.zero_point_bytes() : matrix.blocks()));
  }
  if (inference.has(BlockMatrix::groups) &&
      product(inference.shape(BlockMatrix::groups)) != matrix.blocks() * matrix.block_size) {
    require_count(BlockMatrix::groups, "group indices", matrix.depth);
  }
}

/// For each position in a row, the block whose scale and zero point it takes.
Integers blocks_by_position(const Computation& computation, const BlockMatrix& matrix) {
  Integers blocks(matrix.depth);
  for (int64_t position = 0; position < matrix.depth; ++position) {
    blocks[position] = position / matrix.block_size;
  }
  if (computation.has(BlockMatrix::groups)) {
    const Tensor& groups = computation.tensor(BlockMatrix::groups);
    load_elements(groups.type(), groups.data(), {.count = matrix.depth}, blocks.data());
  }
  for (const int64_t block : blocks) {
    if (block < 0 || block >= matrix.blocks()) {
      fail_index(block, matrix.blocks());
    }
  }
  return blocks;
}

std::vector<double> zero_points_of_row(const Computation& computation, const BlockMatrix& matrix,
                                       int64_t row) {
  std::vector<double> zero_points(matrix.blocks(), 1 << (matrix.bits - 1));
  if (!computation.has(BlockMatrix::zero_points)) {
    return zero_points;
  }
  const Tensor& given = computation.tensor(BlockMatrix::zero_points);
  if (given.type() != uint8) {
    load_elements(given.type(), given.data(), {row * matrix.blocks(), matrix.blocks()},
                  zero_points.data());
    return zero_points;
  }
  const std::uint8_t* bytes = given.values<std::uint8_t>().data() + row * matrix.zero_point_bytes();
  for (int64_t block = 0; block < matrix.blocks(); ++block) {
    zero_points[block] = matrix.code_at(bytes, block);
  }
  return zero_points;
}

void dequantize_matrix(Computation& computation) {
  const BlockMatrix matrix(computation.attributes());
  const auto codes = computation.tensor(BlockMatrix::codes).values<std::uint8_t>();
  const Tensor& all_scales = computation.tensor(BlockMatrix::scales);
  Tensor result(computation.output_type(), computation.output_shape());
  computation.results = {result};
  if (codes.empty()) {
    std::fill_n(static_cast<std::byte*>(result.data()), result.byte_size(), std::byte{0});
    return;
  }
  const Integers blocks = blocks_by_position(computation, matrix);
  std::vector<double> scales(matrix.blocks());
  std::vector<double> values(matrix.depth);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    load_elements(all_scales.type(), all_scales.data(), {row * matrix.blocks(), matrix.blocks()},
                  scales.data());
    const std::vector<double> zero_points = zero_points_of_row(computation, matrix, row);
    const std::uint8_t* bytes = codes.data() + row * matrix.row_bytes();
    for (int64_t k = 0; k < matrix.depth; ++k) {
      values[k] = (matrix.code_at(bytes, k) - zero_points[blocks[k]]) * scales[blocks[k]];
    }
    store_elements(result.type(), result.data(), {row * matrix.depth, matrix.depth}, values.data());
  }
}

/// `accuracy_level` only permits a less exact product.
void import_matmul(Import& node) {
  if (node.attributes.flag("weight_prepacked")) {
    fail(ErrorCode::not_implemented,
         "weights that are packed for one kind of GPU are not supported; export them unpacked");
  }
  Builder& builder = node.builder;
  Value* weights = add_or_compute(builder, "DequantizeMatrix",
                                  {node.inputs[1], node.inputs[2], node.input(3), node.input(4)},
                                  node.attributes);
  Attributes attributes;
  attributes.set(transpose_right_attribute, int64_t{1});
  Value* product = builder.add("MatMul", {node.inputs[0], weights}, attributes);
  node.results = {node.input(5) == nullptr ? product
                                           : builder.add("Add", {product, node.inputs[5]})};
}

constexpr auto operators = std::to_array<Operator>({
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
});

}  // namespace

std::span<const Operator> block_matmul_operators() {
  return operators;
}

}  // namespace tenon
