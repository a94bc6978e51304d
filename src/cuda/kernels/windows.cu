// Sliding windows over channels-last images: a thread for each result, with neighbouring threads on
// neighbouring channels.

#include "grid.cuh"
#include "numbers.cuh"

namespace tenon::cuda {

constexpr Index in_padding = -1;
constexpr Index beyond_padding = -2;

/// The offset of the input pixel under one tap of an output pixel's window, or one of the above.
__device__ Index locate(const WindowArguments& a, Index pixel, Index tap) {
  Index offset = 0;
  Index stride = a.channels;
  Index outside = 0;
  for (int axis = a.rank - 1; axis >= 0; --axis) {
    const WindowExtent& along = a.axes[axis];
    const Index position =
        pixel % along.output * along.stride + tap % along.size * along.dilation - along.pad_begin;
    pixel /= along.output;
    tap /= along.size;
    if (position < 0 || position >= along.input) {
      outside = min(outside, position < along.input + along.pad_end ? in_padding : beyond_padding);
    }
    offset += position * stride;
    stride *= along.input;
  }
  return outside < 0 ? outside : offset + pixel * stride;
}

extern "C" __global__ void pool(const __grid_constant__ WindowArguments a) {
  await_earlier_kernels();
  for (Index i = thread_index(); i < a.pixels * a.channels; i += thread_count()) {
    Number total = a.is_maximum ? lowest() : 0;
    Index counted = 0;
    for (Index tap = 0; tap < a.taps; ++tap) {
      const Index offset = locate(a, i / a.channels, tap);
      counted += offset >= 0 || (a.counts_padding && offset == in_padding) ? 1 : 0;
      if (offset >= 0) {
        const Number value = read(a.input, offset + i % a.channels);
        total = a.is_maximum ? op_maximum(total, value) : op_add(total, value);
      }
    }
    write(a.output, i, a.is_maximum ? total : op_divide<Number>(total, counted));
  }
}

/// Writes each window as a row of [channel, tap], the order of the filters, for a matmul to follow.
extern "C" __global__ void unfold(const __grid_constant__ WindowArguments a) {
  await_earlier_kernels();
  const Index depth = a.channels * a.taps;
  for (Index i = thread_index(); i < a.pixels * depth; i += thread_count()) {
    const Index within = i % depth;
    const Index offset = locate(a, a.first_pixel + i / depth, within % a.taps);
    write(a.output, i, offset < 0 ? 0 : read(a.input, offset + within / a.taps));
  }
}

/// For grouped convolutions, whose matrices are too small for cuBLASLt.
extern "C" __global__ void convolve(const __grid_constant__ WindowArguments a) {
  await_earlier_kernels();
  const Index group_channels = a.channels / a.groups;
  for (Index i = thread_index(); i < a.pixels * a.output_channels; i += thread_count()) {
    const Index filter = i % a.output_channels;
    const Index first_channel = filter / (a.output_channels / a.groups) * group_channels;
    Number sum = 0;
    for (Index tap = 0; tap < a.taps; ++tap) {
      const Index offset = locate(a, i / a.output_channels, tap);
      for (Index channel = 0; offset >= 0 && channel < group_channels; ++channel) {
        sum += read(a.input, offset + first_channel + channel) *
               read(a.filters, (filter * group_channels + channel) * a.taps + tap);
      }
    }
    write(a.output, i, sum);
  }
}

}  // namespace tenon::cuda
