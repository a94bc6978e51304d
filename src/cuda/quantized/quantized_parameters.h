#pragma once

// The arguments of the kernels for QuantizedGemm, and how their weights are packed.
//
//     tiles:  [filter, tap, channel], with the channels padded to whole vectors, each filter to
//             whole steps and the filters to a multiple of 64, by zeros; then the int32 sum of each
//             filter; then [tap, filter] for the sums of each tap
//     groups: [tap, channel of the group, filter], with the filters padded to a multiple of 4;
//             then the sum of each filter

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

constexpr int quant_vector_bytes = 16;
/// How much of K one stage of the pipeline holds.
constexpr int quant_step_bytes = 64;
/// A thread finishes this many neighbouring filters together.
constexpr int finished_filters = 4;
/// The tiles' filters are padded to a multiple of this.
constexpr int packed_filters = 64;
/// The most axes of a window that the tiles take.
constexpr int tiled_quant_axes = 3;

struct QuantizedTile {
  int rows;
  int columns;
  int warp_rows;
  int warp_columns;

  static constexpr int stages = 4;

  constexpr int threads() const { return rows / warp_rows * columns / warp_columns * warp_threads; }
  constexpr int stage_bytes() const { return (rows + columns) * quant_step_bytes; }
  /// The sums leave through shared memory. The gap spreads the rows over the banks.
  constexpr int sum_pitch() const { return columns + 8; }
  constexpr int shared_bytes() const {
    const int sum_bytes = 4 * rows * sum_pitch();
    return sum_bytes > stages * stage_bytes() ? sum_bytes : stages * stage_bytes();
  }
};

constexpr QuantizedTile large_quant_tile = {128, 128, 64, 32};
constexpr QuantizedTile narrow_quant_tile = {128, 64, 32, 32};
constexpr QuantizedTile small_quant_tile = {64, 64, 32, 32};

/// The contract's arithmetic after the sums, with its scales folded together as in ONNX Runtime:
///
///     y = sum * (scale / divisor) + bias / divisor
///     y = round(clamp(y, rounded_low, rounded_high)) * rounded_factor + rounded_addend
///     y = function(clamp(y + (residual - residual_zero) * residual_factor, low, high))
///     output = round(clamp(y * function_factor, output_low, output_high)) + output_zero
struct Requantization {
  float divisor;
  float rounded_low;
  float rounded_high;
  float rounded_factor;
  float rounded_addend;
  int residual_zero;
  float residual_factor;
  float low;
  float high;
  float function_factor;
  float output_low;
  float output_high;
  int output_zero;
};

struct QuantizedAxis {
  int input = 1;
  int output = 1;
  Divisor size;
  int stride = 1;
  int dilation = 1;
  int pad = 0;
  /// size * dilation
  int end = 1;
  /// What takes an offset in the input from the end of all later axes to the next tap of this one.
  Index jump = 0;
};

struct QuantizedArguments {
  const void* input;
  const signed char* weights;
  const int* weight_sums;
  const void* input_zero_point;
  const int* weight_zeros;
  const int* sum_bias;
  const float* scales;
  const float* bias;
  const void* residual;
  void* output;

  /// A window with fewer axes takes the last ones.
  QuantizedAxis axes[max_window_axes];
  Index pixels;
  /// Of the input as the kernel reads it.
  int channels;
  int filters;
  int taps;

  // For the tiles.
  Divisor column_tiles;
  int steps;

  // For the groups.
  int group_channels;
  Divisor group_filters;

  // For a depthwise convolution.
  Divisor quads;
  Divisor output_width;
  Divisor output_height;
  int thread_pixels;

  Requantization finish;
};

/// Of an input whose pixels become whole vectors. With few channels, each also takes in the taps
/// along the last axis.
struct PadChannelsArguments {
  const void* input;
  const void* input_zero_point;
  void* output;
  /// The output's [lines, pixels, vectors].
  Extents extents;
  Divisor channels;
  QuantizedAxis across;
};

/// Each warpgroup's copy of what its columns are finished with, and the barriers.
constexpr int quantized_hopper_fixed_bytes(int rows, int columns) {
  return rows / 64 * columns * 12 + 256;
}

}  // namespace tenon::cuda
