#pragma once

#include "ops/framework/builder.h"
#include "ops/framework/inference.h"

namespace tenon {

/// Under this attribute, a BlockMatMul node carries its primitive.
inline constexpr std::string_view block_format_attribute = "block_format";

/// The weights of MatMulNBits: `rows` of `k_size` quantised values, each row padded to whole
/// blocks. Those of QMoE are a stack of such matrices, whose rows are not padded.
struct BlockMatrix {
  enum Input : std::uint8_t { quants, scales, zero_points, groups };

  explicit BlockMatrix(const Attributes& attributes);

  int64_t blocks() const { return ceil_div(k_size, block_size); }
  int64_t row_bytes() const {
    return matrices > 0 ? ceil_div(k_size * bits, 8) : blocks() * block_size / 8 * bits;
  }
  int64_t zero_point_bytes() const { return ceil_div(blocks() * bits, 8); }

  /// Number `index` of a stream of quantised values that starts from the lowest bit.
  int quant_at(const std::uint8_t* bytes, int64_t index) const {
    const int64_t first = index * bits;
    const int pair = bytes[first / 8] | bytes[(first + bits - 1) / 8] << 8;
    return pair >> first % 8 & ((1 << bits) - 1);
  }

  /// `given` is the input of zero points, or null.
  std::vector<double> zero_points_of_row(const Tensor* given, int64_t row) const;

  /// The shape of an operand that has `width` values for each row.
  Shape shape_with(int64_t width) const {
    return matrices > 0 ? Shape{matrices, rows / matrices, width} : Shape{rows, width};
  }

  /// 0 for a single matrix.
  int64_t matrices;
  /// Of them all.
  int64_t rows;
  int64_t k_size;
  int64_t block_size;
  int64_t bits;
};

/// Undoes the layout that ONNX Runtime's tools write for CUTLASS's kernels, for sm_80 or for sm_90.
/// The attributes are those of a BlockMatrix.
Value* from_cutlass_layout(Builder& builder, Value* quants, Attributes attributes,
                           bool is_for_sm90);

}  // namespace tenon
