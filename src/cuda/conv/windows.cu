// Pools, and the convolutions that use no tensor cores.

#include "cuda/conv/window_walk.cuh"

namespace tenon::cuda {

/// The offset of the input pixel under one tap of an output pixel's window; -1 in the padding.
__device__ Index locate(const WindowArguments& a, Index pixel, Index tap) {
  Index offset = 0;
  Index stride = a.channels;
  bool is_outside = false;
  for (int axis = a.rank - 1; axis >= 0; --axis) {
    const WindowExtent& along = a.axes[axis];
    const Index position =
        pixel % along.output * along.stride + tap % along.size * along.dilation - along.pad_begin;
    pixel /= along.output;
    tap /= along.size;
    is_outside = is_outside || position < 0 || position >= along.input;
    offset += position * stride;
    stride *= along.input;
  }
  return is_outside ? -1 : offset + pixel * stride;
}

template <bool Maximum>
__device__ __forceinline__ void pool(const WindowArguments& a) {
  for_own_windows(a, [&](Index position, auto lanes, const auto& window) {
    constexpr int count = lanes.value;
    Number totals[count];
#pragma unroll
    for (Number& total : totals) {
      total = Maximum ? lowest() : 0;
    }
    const Element* input = static_cast<const Element*>(a.input) + window.channel;
    walk<0>(a, window.taps, window.image, 0, [&](Index offset, Index) {
      const Lanes<Element, count> values = load_lanes<count>(input + offset);
#pragma unroll
      for (int i = 0; i < count; ++i) {
        totals[i] = Maximum ? op_maximum(totals[i], widen(values.at[i]))
                            : op_add(totals[i], widen(values.at[i]));
      }
    });
    Index counted = 1;
#pragma unroll
    for (const Taps& taps : window.taps) {
      counted *= a.counts_padding ? taps.padded_count : taps.end - taps.first;
    }
    Lanes<Element, count> results;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      results.at[i] = convert<Element>(Maximum ? totals[i] : op_divide<Number>(totals[i], counted));
    }
    store_lanes(static_cast<Element*>(a.output) + position, results);
  });
}

extern "C" __global__ void __launch_bounds__(block_threads, 4)
    pool_maximum(const __grid_constant__ WindowArguments a) {
  pdl_wait_then_launch();
  pool<true>(a);
}

extern "C" __global__ void __launch_bounds__(block_threads)
    pool_average(const __grid_constant__ WindowArguments a) {
  pdl_wait_then_launch();
  pool<false>(a);
}

/// One filter for each channel, packed as [taps, channels].
extern "C" __global__ void __launch_bounds__(block_threads)
    depthwise(const __grid_constant__ WindowArguments a) {
  pdl_wait_then_launch();
  for_own_windows(a, [&](Index position, auto lanes, const auto& window) {
    constexpr int count = lanes.value;
    const auto load = load_optional<Element, count>;
    const Lanes<Element, count> bias = load(a.epilogue.bias, window.channel);
    Lanes<Element, count> results = load(a.epilogue.residual, position);
    Number sums[count] = {};
    walk<0>(a, window.taps, window.image, 0, [&](Index offset, Index tap) {
      const Lanes<Element, count> values = load(a.input, offset + window.channel);
      const Lanes<Element, count> weights = load(a.filters, tap * a.channels + window.channel);
#pragma unroll
      for (int i = 0; i < count; ++i) {
        sums[i] += widen(values.at[i]) * widen(weights.at[i]);
      }
    });
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const Number sum = sums[i] + widen(bias.at[i]) + widen(results.at[i]);
      results.at[i] = convert<Element>(clamp_and_activate(a.epilogue, sum));
    }
    store_lanes(static_cast<Element*>(a.output) + position, results);
  });
}

/// Writes each window as a row of [channel, tap], the order of the filters, for a matmul to follow.
/// `results` is [batch, windows..., channels, taps...], with only the axes that there are.
extern "C" __global__ void unfold(const __grid_constant__ WindowArguments a) {
  pdl_wait_then_launch();
  const Index k_size = a.channels * a.taps;
  for (Index i = thread_index(); i < a.pixels * k_size; i += thread_count()) {
    Index rest = a.first_pixel * k_size + i;
    Index taps[max_window_axes];
#pragma unroll
    for (int axis = max_window_axes - 1; axis >= 0; --axis) {
      taps[axis] = axis < a.rank ? take_axis(a.results, rest, a.rank + 2 + axis) : 0;
    }
    Index offset = take_axis(a.results, rest, a.rank + 1);
    Index stride = a.channels;
    bool is_inside = true;
#pragma unroll
    for (int axis = max_window_axes - 1; axis >= 0; --axis) {
      if (const WindowExtent& along = a.axes[axis]; axis < a.rank) {
        const Index position = take_axis(a.results, rest, axis + 1) * along.stride +
                               taps[axis] * along.dilation - along.pad_begin;
        is_inside &= position >= 0 && position < along.input;
        offset += position * stride;
        stride *= along.input;
      }
    }
    write(a.output, i, is_inside ? read(a.input, offset + rest * stride) : 0);
  }
}

/// For grouped convolutions off the tensor cores, whose matrices are too small for cuBLASLt.
extern "C" __global__ void convolve(const __grid_constant__ WindowArguments a) {
  pdl_wait_then_launch();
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
