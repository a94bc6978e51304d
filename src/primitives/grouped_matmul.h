#pragma once

#include <cstddef>
#include <optional>

#include "primitives/block_matmul.h"

namespace tenon {

/// output[i] = rows[i / share] x matrices[choices[i]] + biases[choices[i]], so that a matrix which
/// nothing chose is never read.
///
/// The rows are row-major [count, K], and the choices row-major int64 [count, share]. The
/// matrices are [groups, K, columns], each row-major or its transpose. The biases are row-major
/// [groups, columns], and may be left out. The output is row-major [count * share, columns].
/// K may be 0. A choice that is negative, or not below `groups`, is an error.
struct GroupedMatMul {
  static constexpr std::size_t rows = 0;
  static constexpr std::size_t matrices = 1;
  static constexpr std::size_t choices = 2;
  static constexpr std::size_t biases = 3;

  /// Only for a back end with Capabilities::has_grouped_block_matmul. The matrices, and the inputs
  /// BlockMatMul::scales and BlockMatMul::zeros, are then stacks of what that primitive takes.
  std::optional<BlockMatMul> blocks{};
};

}  // namespace tenon
