#pragma once

#include "ops/framework/inference.h"

namespace tenon {

/// Under this attribute, a BlockMatMul node carries its primitive.
inline constexpr std::string_view block_format_attribute = "block_format";

/// The weights of MatMulNBits: `rows` of `k_size` quantised values, each row padded to whole
/// blocks.
struct BlockMatrix {
  enum Input : std::uint8_t { quants, scales, zero_points, groups };

  explicit BlockMatrix(const Attributes& attributes);

  int64_t blocks() const { return ceil_div(k_size, block_size); }
  int64_t row_bytes() const { return blocks() * block_size / 8 * bits; }
  int64_t zero_point_bytes() const { return ceil_div(blocks() * bits, 8); }

  /// Number `index` of a stream of quantised values that starts from the lowest bit.
  int quant_at(const std::uint8_t* bytes, int64_t index) const {
    const int64_t first = index * bits;
    const int pair = bytes[first / 8] | bytes[(first + bits - 1) / 8] << 8;
    return pair >> first % 8 & ((1 << bits) - 1);
  }

  /// `given` is the input of zero points, or null.
  std::vector<double> zero_points_of_row(const Tensor* given, int64_t row) const;

  int64_t rows;
  int64_t k_size;
  int64_t block_size;
  int64_t bits;
};

}  // namespace tenon
