#pragma once

// The SIMD kernels of BlockMatMul. Its words, scales and zeros each lie in the panels of packing.h,
// so a vector's lanes are neighbouring columns, and no sum runs across lanes.

#include <array>

#include "base/os/processor.h"
#include "cpu/device/block.h"
#include "primitives/block_matmul.h"

namespace tenon::cpu {

/// One panel of the weights.
struct BlockPanel {
  const BlockMatMul& format;
  const std::int32_t* words;
  const float* scales;
  /// May be null.
  const float* zeros;
  /// The stride of all three: the columns, rounded up to whole vectors.
  int64_t width;
};

/// A stretch of a left row that is rounded to 8 bits: a block, or 32 elements of a longer one.
struct Chunk {
  static constexpr int64_t longest = 32;

  /// For 4-bit weights, a word of the even ones of eight quantised values is followed by one of the
  /// odd ones.
  std::array<std::int32_t, longest / 4> quants;
  float scale;
  /// Of the quantised values.
  float sum;
};

/// Where a GEMM with one panel goes. The function of the epilogue is left to the caller.
struct BlockOutput {
  Block<float> output;
  int64_t rows;
  int64_t columns;
  /// Both may be null. The residual has the output's stride.
  const float* bias;
  const float* residual;
  /// For one row of chunks and a whole panel: another such panel, this many columns on, is done
  /// along with it. Two streams come from memory faster than one.
  int64_t twin;
};

struct BlockKernels {
  /// Writes rows of the panel as floats. `first` is a multiple of 8, and `count` is rounded up to
  /// one.
  void (*unpack_blocks)(const BlockPanel&, int64_t first, int64_t count, float* floats);
  /// For one row of whole blocks, with the sum of each.
  void (*multiply_row_by_blocks)(const BlockPanel&, const float* row, const float* block_sums,
                                 const BlockOutput&);
  /// For a row of whole blocks.
  void (*quantize_chunks)(const BlockMatMul&, const float* row, Chunk* chunks);
  /// For weights of 4 and of 8 bits. Each is null if it would be no faster than floats.
  std::array<void (*)(const BlockPanel&, Block<const Chunk> rows, const BlockOutput&), 2>
      multiply_chunks;
};

BlockKernels block_kernels(Isa isa);

}  // namespace tenon::cpu
