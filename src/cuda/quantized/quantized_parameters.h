#pragma once

// The arguments of quantized_tiles.cu and quantized_groups.cu, and how their weights are packed.
//
//     tiles:  [filter, tap, channel], with the channels padded to whole vectors and each filter to
//             whole steps, by zeros; then the int32 sum of each filter
//     groups: [tap, channel of the group, filter], with the filters padded to a multiple of 4;
//             then their sums likewise

#include "cuda/tiles/parameters.h"

namespace tenon::cuda {

constexpr int quant_vector_bytes = 16;
/// How much of K one stage of the pipeline holds.
constexpr int quant_step_bytes = 64;
/// A thread finishes this many neighbouring filters together.
constexpr int finished_filters = 4;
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

/// A Quantization.
struct QuantizedFormat {
  bool is_present;
  bool is_signed;
  int zero;
  float scale;
  float reciprocal;
  /// The values that are held to before they are quantised.
  float lowest;
  float highest;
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

  /// The output and the residual may be accessed `finished_filters` at a time.
  bool is_aligned;
  bool gives_sums;
  QuantizedFormat rounded_to;
  QuantizedFormat rounded_from;
  QuantizedFormat residual_quants;
  QuantizedFormat output_quants;
  Activation activation;
  /// False if the bounds are infinite, or are part of `output_quants`.
  bool clamps;
  float low;
  float high;
};

struct PadChannelsArguments {
  const void* input;
  const void* input_zero_point;
  void* output;
  Index pixels;
  int channels;
  /// Of one pixel of the output.
  int vectors;
};

}  // namespace tenon::cuda
