// Sliding windows over channels-last images, with neighbouring threads on neighbouring channels.

#include "lanes.cuh"
#include "numbers.cuh"

namespace tenon::cuda {

constexpr int wide_lanes = sizeof(Element) <= 2 ? 8 : 4;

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

/// The taps of one axis that fall on the input.
struct Taps {
  int first;
  int end;
  /// Of tap 0.
  Index position;
  /// Those that fall on the input or its padding.
  int padded_count;
};

__device__ __forceinline__ Taps taps_of(const WindowExtent& along, Index output) {
  const Index position = output * along.stride - along.pad_begin;
  const auto before = [&](Index limit) {
    const Index room = max(limit - position, Index{0});
    return static_cast<int>(
        min(along.size, along.dilation == 1 ? room : (room + along.dilation - 1) / along.dilation));
  };
  return {before(0), before(along.input), position, before(along.input + along.pad_end)};
}

/// Calls visit(offset, tap) for the taps on the input, from axis `Axis` on.
template <int Axis, int Rank, typename Visitor>
__device__ __forceinline__ void walk(const WindowArguments& a, const Taps (&taps)[Rank],
                                     Index pixel, Index tap, Visitor visit) {
  if constexpr (Axis == Rank) {
    visit(pixel * a.channels, tap);
  } else {
    const WindowExtent& along = a.axes[Axis];
#pragma unroll 1
    for (int i = taps[Axis].first; i < taps[Axis].end; ++i) {
      walk<Axis + 1>(a, taps, pixel * along.input + taps[Axis].position + i * along.dilation,
                     tap * along.size + i, visit);
    }
  }
}

/// The window of some neighbouring channels of the output. Axes past the last have size 1.
template <int Rank>
struct Placement {
  Taps taps[Rank];
  Index image;
  Index channel;

  __device__ __forceinline__ Placement(const WindowArguments& a, Index position) {
    const auto take_axis = [&](int axis) {
      const Index outer = divided(a.results, position, axis);
      const Index within = position - outer * a.results.sizes[axis];
      position = outer;
      return within;
    };
    channel = take_axis(max_window_axes + 1);
#pragma unroll
    for (int axis = Rank - 1; axis >= 0; --axis) {
      taps[axis] = taps_of(a.axes[axis], take_axis(axis + 1));
    }
    image = position;
  }
};

/// Calls visit(position, LaneCount, placement) for this thread's results.
template <typename Visitor>
__device__ __forceinline__ void for_own_windows(const WindowArguments& a, Visitor visit) {
  for_own_lanes<wide_lanes>(a.results, [&](Index position, auto count) {
    if (a.rank <= 2) {
      visit(position, count, Placement<2>(a, position));
    } else {
      visit(position, count, Placement<max_window_axes>(a, position));
    }
  });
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
  await_earlier_kernels();
  pool<true>(a);
}

extern "C" __global__ void __launch_bounds__(block_threads)
    pool_average(const __grid_constant__ WindowArguments a) {
  await_earlier_kernels();
  pool<false>(a);
}

/// One filter for each channel, packed as [taps, channels].
extern "C" __global__ void __launch_bounds__(block_threads)
    depthwise(const __grid_constant__ WindowArguments a) {
  await_earlier_kernels();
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
extern "C" __global__ void unfold(const __grid_constant__ WindowArguments a) {
  await_earlier_kernels();
  const Index depth = a.channels * a.taps;
  for (Index i = thread_index(); i < a.pixels * depth; i += thread_count()) {
    const Index within = i % depth;
    const Index offset = locate(a, a.first_pixel + i / depth, within % a.taps);
    write(a.output, i, offset < 0 ? 0 : read(a.input, offset + within / a.taps));
  }
}

/// For grouped convolutions off the tensor cores, whose matrices are too small for cuBLASLt.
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
