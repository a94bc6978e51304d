#include "ops/microsoft/block_matrix.h"

namespace tenon {

BlockMatrix::BlockMatrix(const Attributes& attributes)
    : matrices(attributes.integer("matrices", 0)),
      rows(checked_multiply(attributes.required<int64_t>("N"), std::max<int64_t>(matrices, 1))),
      k_size(attributes.required<int64_t>("K")),
      block_size(attributes.required<int64_t>("block_size")),
      bits(attributes.integer("bits", 4)) {
  constexpr int64_t limit = int64_t{1} << 31;
  if (std::min(rows, k_size) < 0 || std::max({rows, k_size, block_size}) >= limit || bits < 2 ||
      bits > 8 || block_size <= 0 || block_size % 8 != 0) {
    reject("N {}, K {}, block_size {} and bits {} describe no matrix", rows, k_size, block_size,
           bits);
  }
}

std::vector<double> BlockMatrix::zero_points_of_row(const Tensor* given, int64_t row) const {
  std::vector<double> zeros(blocks(), 1 << (bits - 1));
  if (given == nullptr) {
    return zeros;
  }
  if (given->type() != ElementType::uint8) {
    load_elements(given->type(), given->data(), {row * blocks(), blocks()}, zeros.data());
    return zeros;
  }
  const std::uint8_t* bytes = given->values<std::uint8_t>().data() + row * zero_point_bytes();
  for (int64_t block = 0; block < blocks(); ++block) {
    zeros[block] = quant_at(bytes, block);
  }
  return zeros;
}

}  // namespace tenon
