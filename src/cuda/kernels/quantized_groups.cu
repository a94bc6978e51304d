// The products of 8-bit codes whose matrices are too small for tensor cores: grouped and depthwise
// convolutions. A thread takes a few neighbouring filters of one pixel.

#include "quantized_finish.cuh"

namespace tenon::cuda {

/// Calls visit(offset in the input, tap) for each tap of a window that is not in the padding.
template <int Axis, typename Visitor>
__device__ __forceinline__ void for_each_tap(const QuantizedArguments& a,
                                             const Corner<max_window_axes>& corner, Index pixels,
                                             int tap, Visitor visit) {
  if constexpr (Axis == max_window_axes) {
    visit(corner.offset + pixels * a.channels, tap);
  } else {
    const CodeAxis& along = a.axes[Axis];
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
  await_earlier_kernels();
  const int zero = code_zero_at(a.code_zero);
  const int quads = (a.filters + finished_filters - 1) / finished_filters;
  for (Index item = thread_index(); item < a.pixels * quads; item += thread_count()) {
    const Index pixel = item / quads;
    const int quad = item - pixel * quads;
    const Finisher finisher(a, quad * finished_filters);
    const Quad<unsigned> residual = finisher.load_residual(pixel);
    int first_channels[finished_filters];
    Finisher::for_each([&](int index) {
      first_channels[index] = finisher.filter(index) / a.group_filters * a.group_channels;
    });

    Quad<unsigned> sums = {};
    const auto add_products = [&](const Quad<Element>& codes, Index row) {
      const Quad<int8> weights = reinterpret_cast<const Quad<int8>*>(a.weights)[row * quads + quad];
      Finisher::for_each([&](int index) {
        sums.values[index] +=
            (codes.values[index] - zero) * (weights.values[index] - finisher.weight_zeros[index]);
      });
    };
    for_each_tap<0>(a, Corner<max_window_axes>(a, pixel), 0, 0, [&](Index offset, int tap) {
      const Element* input = static_cast<const Element*>(a.input) + offset;
      if (a.reads_words) {
        add_products(reinterpret_cast<const Quad<Element>*>(input)[quad], tap);
        return;
      }
      for (int channel = 0; channel < a.group_channels; ++channel) {
        Quad<Element> codes;
        Finisher::for_each(
            [&](int index) { codes.values[index] = input[first_channels[index] + channel]; });
        add_products(codes, Index{tap} * a.group_channels + channel);
      }
    });
    finisher.finish(pixel, sums, residual);
  }
}

}  // namespace tenon::cuda
