// The filters' gradients of the usual depthwise convolutions. The module defines the window's WIDTH
// and its STRIDE along a line.
//
// A thread has a few channels of a strip of outputs. It loads each pixel under one row of their
// windows once, for all the taps that meet it.

#include "cuda/conv/depthwise_parameters.h"
#include "cuda/tiles/lanes.cuh"
#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

constexpr int lanes = wide_lanes_of<Element>;
constexpr int strip_span = (strip_pixels - 1) * STRIDE + WIDTH;

using Pixel = Lanes<Element, lanes>;

__device__ __forceinline__ Pixel load_pixel(const void* memory, Index offset, bool is_real) {
  return load_optional<Element, lanes>(is_real ? memory : nullptr, offset);
}

__device__ __forceinline__ void add_products(Lanes<Number, lanes>& sums, const Pixel& left,
                                             const Pixel& right) {
#pragma unroll
  for (int i = 0; i < lanes; ++i) {
    sums.at[i] += widen(left.at[i]) * widen(right.at[i]);
  }
}

class Strip {
 public:
  __device__ Strip(const DepthwiseArguments& a, int number, int channel_group)
      : a_(a),
        channels_(a.channel_groups.value * lanes),
        channel_(channel_group * lanes),
        line_(number / a.line_strips),
        first_(number % a.line_strips * strip_pixels) {}

  __device__ bool has(int pixel) const { return first_ + pixel < a_.across.output.value; }

  /// Where one of its pixels lies in the result.
  __device__ Index offset_of(int pixel) const {
    return (Index{line_} * a_.across.output.value + first_ + pixel) * channels_ + channel_;
  }

  /// Calls visit(pixel of the strip, tap along the line, what lies under it) for one row of the
  /// windows. Nothing is visited in the padding, where a product with an infinity would not be 0.
  template <typename Visitor>
  __device__ __forceinline__ void meet_row(int row, Visitor visit) const {
    const int y = line_ % a_.down.output * a_.down.stride + row * a_.down.dilation - a_.down.pad;
    if (y < 0 || y >= a_.down.input) {
      return;
    }
    const int x = first_ * STRIDE - a_.across.pad;
    const Index start =
        ((Index{line_ / a_.down.output} * a_.down.input + y) * a_.across.input + x) * channels_ +
        channel_;
    const auto is_inside = [&](int place) {
      return static_cast<unsigned>(x + place) < static_cast<unsigned>(a_.across.input);
    };
    Pixel values[strip_span];
#pragma unroll
    for (int place = 0; place < strip_span; ++place) {
      values[place] = load_pixel(a_.image, start + Index{place} * channels_, is_inside(place));
    }
#pragma unroll
    for (int place = 0; place < strip_span; ++place) {
#pragma unroll
      for (int pixel = 0; pixel < strip_pixels; ++pixel) {
        if (const int tap = place - pixel * STRIDE; tap >= 0 && tap < WIDTH && is_inside(place)) {
          visit(pixel, tap, values[place]);
        }
      }
    }
  }

 private:
  const DepthwiseArguments& a_;
  int channels_;
  int channel_;
  int line_;
  int first_;
};

/// A thread has one row of the filters of its channels, over one split of the strips.
extern "C" __global__ void __launch_bounds__(block_threads, 2)
    depthwise_strips(const __grid_constant__ DepthwiseArguments a) {
  pdl_wait_then_launch();
  const int rows = static_cast<int>(thread_index()) / a.channel_groups;
  const int group = static_cast<int>(thread_index()) % a.channel_groups;
  const int split = rows / a.down.size;
  if (split >= a.splits) {
    return;
  }
  Lanes<Number, lanes> sums[WIDTH] = {};
  const int end = min(a.strips, (split + 1) * a.split_strips);
#pragma unroll 1
  for (int number = split * a.split_strips; number < end; ++number) {
    const Strip strip(a, number, group);
    Pixel gradients[strip_pixels];
#pragma unroll
    for (int pixel = 0; pixel < strip_pixels; ++pixel) {
      gradients[pixel] = load_pixel(a.second, strip.offset_of(pixel), strip.has(pixel));
    }
    strip.meet_row(rows % a.down.size, [&](int pixel, int tap, const Pixel& values) {
      if (strip.has(pixel)) {
        add_products(sums[tap], values, gradients[pixel]);
      }
    });
  }
#pragma unroll
  for (int tap = 0; tap < WIDTH; ++tap) {
    store_lanes(static_cast<Number*>(a.output) +
                    ((Index{rows} * WIDTH + tap) * a.channel_groups.value + group) * lanes,
                sums[tap]);
  }
}

}  // namespace tenon::cuda
