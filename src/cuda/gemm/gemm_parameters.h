#pragma once

// The arguments of the matmuls and convolutions on tensor cores. The host and NVRTC both compile
// this file.

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

constexpr int max_gemm_axes = 3;

/// One spatial axis of a convolution whose sizes fit 32 bits.
struct GemmAxis {
  int input = 1;
  Divisor output;
  Divisor size;
  int stride = 1;
  int dilation = 1;
  int pad = 0;
};

/// [rows, taps, channels] x [columns, taps, channels]. A convolution has a row for each pixel of
/// its output; the axes that it lacks come first, and have size 1.
struct GemmShape {
  int rows;
  /// These two are of one group.
  int columns;
  Divisor channels;
  int taps = 1;
  int groups = 1;
  GemmAxis axes[max_gemm_axes];
};

constexpr int max_epilogue_loads = 6;

struct GemmEpilogue {
  const void* bias;
  const void* residual;
  float low;
  float high;
  /// The vectors that its program loads, if it has one.
  const void* loads[max_epilogue_loads];
};

/// The elements from one pixel, or row, to the next. An operand may be some of the channels of a
/// wider image.
struct GemmPitches {
  Index input;
  Index residual;
  Index output;
};

/// gemm_thin.cu
constexpr int thin_rows = 32;
constexpr int thin_step_bytes = 64;
/// The bits that a window has for saying which of its taps lie on the image.
constexpr int thin_tap_bits = 30;

constexpr int thin_resident_blocks(int columns) {
  return columns > 16 ? 2 : 3;
}

struct ThinGemmArguments {
  GemmShape shape;
  GemmEpilogue epilogue;
  GemmPitches pitches;
  const void* input;
  const void* filters;
  void* output;
  /// The input's, whatever its layout.
  int image_stride;
  int axis_strides[max_gemm_axes];
  int channel_stride;
  /// The elements that a tap has in the packed filters.
  int padded_channels;
  Divisor taps;
  int steps;
  /// The tiles of columns that one group has, and that one block has.
  Divisor column_tiles;
  int block_tiles;
  /// How many blocks it takes to have all the groups' tiles.
  Divisor column_blocks;
  /// How many of a block's warps take rows.
  int warps;
  /// An earlier kernel of the run may have written them.
  bool has_fresh_weights;
};

/// gemm_ampere.cu
constexpr int warp_tile_rows = 128;
constexpr int warp_step_bytes = 64;
constexpr int warp_stages = 4;
/// Rows in shared memory are longer than their data, to spread them over the banks.
constexpr int warp_row_pitch = warp_step_bytes + 16;

struct AmpereGemmArguments {
  GemmShape shape;
  GemmEpilogue epilogue;
  GemmPitches pitches;
  const void* input;
  const void* filters;
  void* output;
  Divisor column_tiles;
  Divisor groups;
};

/// gemm_hopper.cu and quantized_hopper.cu. A step in K is this long, or for few channels a half or
/// a quarter of it.
constexpr int hopper_step_bytes = 128;
constexpr int max_hopper_stages = 12;
constexpr int max_hopper_splits = 8;

struct HopperTiles {
  TensorMap left;
  TensorMap right;
  GemmShape shape;
  /// If this is 2 or 3, `left` is a map of windows with so many axes.
  int window_axes;
  int row_tiles;
  int column_tiles;
  /// Tiles are taken down a band of so many rows, and then across.
  int band_rows;
  /// The steps in K of one tap.
  Divisor tap_steps;
  int stages;
  /// The blocks of a cluster, which share one tile's steps.
  Divisor splits;
  /// Those of a tile, or fewer if the GEMM has fewer. A stage has room only for these.
  int loaded_rows;
  /// The weights are hardly read again, so they are the first to leave the L2 cache. Otherwise they
  /// would push out the code and the operands of the small kernels between the GEMMs.
  bool streams_weights;
  /// An earlier kernel of the run may have written them.
  bool has_fresh_weights;
};

struct HopperResults {
  TensorMap output;
  TensorMap residual;
  GemmEpilogue epilogue;
};

/// Only the smallest tile is split. Each 16 rows of its float32 sums take this much.
constexpr int split_tile_side = 64;
constexpr int exchanged_bytes = 16 * split_tile_side * 4;

/// How many such parts a block of a cluster may be sent.
constexpr int exchange_slots(int splits) {
  return (split_tile_side / 16 + splits - 1) / splits * (splits - 1);
}

/// All but the stages and the slots: the results, a copy of the bias for each warp, and the
/// barriers.
constexpr int hopper_fixed_bytes(int rows, int columns, int element_bytes) {
  return (rows + rows / 16) * columns * element_bytes +
         8 * (2 * max_hopper_stages + 2 * (rows / 16));
}

}  // namespace tenon::cuda
