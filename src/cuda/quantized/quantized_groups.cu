// The GEMMs of 8-bit values whose matrices are too small for tensor cores: grouped and depthwise
// convolutions. A thread takes a few neighbouring filters of one pixel.

#include "cuda/quantized/requantize.cuh"
#include "cuda/tiles/arithmetic.cuh"

namespace tenon::cuda {

/// Calls visit(offset in the input, tap) for each tap of a window that is not in the padding.
template <int Axis, typename Visitor>
__device__ __forceinline__ void for_each_tap(const QuantizedArguments& a,
                                             const Corner<max_window_axes>& corner, Index pixels,
                                             int tap, Visitor visit) {
  if constexpr (Axis == max_window_axes) {
    visit(corner.offset + pixels * a.channels, tap);
  } else {
    const QuantizedAxis& along = a.axes[Axis];
#pragma unroll 1
    for (int step = 0; step < along.size.value; ++step) {
      const int distance = step * along.dilation;
      if (static_cast<unsigned>(corner.coordinates[Axis] + distance) < along.input) {
        for_each_tap<Axis + 1>(a, corner, pixels * along.input + distance,
                               tap * along.size.value + step, visit);
      }
    }
  }
}

extern "C" __global__ void convolve_groups(const __grid_constant__ QuantizedArguments a) {
  pdl_wait_then_launch();
  const int zero = input_zero_point_at(a.input_zero_point);
  const int quads = (a.filters + finished_filters - 1) / finished_filters;
  for (Index item = thread_index(); item < a.pixels * quads; item += thread_count()) {
    const Index pixel = item / quads;
    const int quad = item - pixel * quads;
    const Finisher finisher(a, quad * finished_filters);
    const Quad<Residual> residual = finisher.load_residual(pixel);
    int first_channels[finished_filters];
    for_each_of_quad([&](int index) {
      first_channels[index] = finisher.filter(index) / a.group_filters * a.group_channels;
    });

    Quad<unsigned> sums = {};
    for_each_tap<0>(a, Corner<max_window_axes>(a, pixel), 0, 0, [&](Index offset, int tap) {
      const Element* input = static_cast<const Element*>(a.input) + offset;
      for (int channel = 0; channel < a.group_channels; ++channel) {
        const Index row = Index{tap} * a.group_channels + channel;
        const auto weights = reinterpret_cast<const Quad<int8>*>(a.weights)[row * quads + quad];
        for_each_of_quad([&](int index) {
          sums.values[index] += (input[first_channels[index] + channel] - zero) *
                                (weights.values[index] - finisher.weight_zeros[index]);
        });
      }
    });
    finisher.finish(pixel, sums, residual);
  }
}

/// For windows of up to two axes, over channels that fill aligned words. A thread keeps one word of
/// channels through a few pixels. As in the tiles, the raw values are multiplied, with the zero for
/// padding.
extern "C" __global__ void __launch_bounds__(block_threads, 4)
    convolve_depthwise(const __grid_constant__ QuantizedArguments a) {
  constexpr int together = 3;
  const QuantizedAxis& down = a.axes[max_window_axes - 2];
  const QuantizedAxis& across = a.axes[max_window_axes - 1];
  const int quads = a.quads.value;
  const int item = thread_index();
  const int quad = item % a.quads;
  const int first = item / a.quads * a.thread_pixels;
  const int end = min(first + a.thread_pixels, static_cast<int>(a.pixels));
  pdl_wait_then_launch();
  const int zero = input_zero_point_at(a.input_zero_point);
  const unsigned zeros = __byte_perm(zero, 0, 0);
  Finisher finisher(a, quad * finished_filters);
  finisher.expect_raw_sums(a.taps, zero);
#pragma unroll 1
  for (int pixel = first; pixel < end; ++pixel) {
    const Quad<Residual> residual = finisher.load_residual(pixel);
    const int line = pixel / a.output_width;
    const int image = line / a.output_height;
    const int left = (pixel - line * across.output) * across.stride - across.pad;
    const int top = (line - image * down.output) * down.stride - down.pad;
    const unsigned* weights = reinterpret_cast<const unsigned*>(a.weights) + quad;
    Quad<unsigned> sums = {};
    Quad<unsigned> totals = {};
#pragma unroll 1
    for (int y = top; y < top + down.end; y += down.dilation) {
      const unsigned* row = static_cast<const unsigned*>(a.input) + quad +
                            (Index{image} * down.input + y) * across.input * quads;
      const unsigned width = static_cast<unsigned>(y) < down.input ? across.input : 0;
#pragma unroll together
      for (int tap = 0; tap < across.size.value; ++tap, weights += quads) {
        const unsigned x = left + tap * across.dilation;
        const unsigned quants = x < width ? row[uint64{x} * quads] : zeros;
        const unsigned word = *weights;
        for_each_of_quad([&](int index) {
          dp4a<Element>(sums.values[index], quants, word & 0xffU << 8 * index);
          dp4a<Element>(totals.values[index], quants, 1 << 8 * index);
        });
      }
    }
    for_each_of_quad([&](int index) {
      sums.values[index] -= finisher.weight_zeros[index] * totals.values[index];
    });
    finisher.finish(pixel, sums, residual);
  }
}

}  // namespace tenon::cuda
