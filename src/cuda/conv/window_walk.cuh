#pragma once

// Sliding windows over channels-last images, with neighbouring threads on neighbouring channels.

#include "cuda/tiles/lanes.cuh"
#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

constexpr int wide_lanes = wide_lanes_of<Element>;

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
    const Index capacity = max(limit - position, Index{0});
    return static_cast<int>(
        min(along.size,
            along.dilation == 1 ? capacity : (capacity + along.dilation - 1) / along.dilation));
  };
  return {before(0), before(along.input), position, before(along.input + along.pad_end)};
}

/// The other way round: the outputs whose windows span a position of the input.
__device__ __forceinline__ Taps windows_over(const WindowExtent& along, Index input) {
  const auto reach = static_cast<unsigned>(input + along.pad_begin + along.stride);
  const auto span = static_cast<unsigned>((along.size - 1) * along.dilation + 1);
  const auto stride = static_cast<unsigned>(along.stride);
  return {static_cast<int>(reach < span ? 0 : (reach - span) / stride),
          static_cast<int>(min(Index{reach / stride}, along.output)), 0, 0};
}

/// Calls visit(offset, tap) for the taps on the input, from axis `Axis` on. Backwards, it visits
/// pixels of the output.
template <int Axis, bool Backwards = false, int Rank, typename Visitor>
__device__ __forceinline__ void walk(const WindowArguments& a, const Taps (&taps)[Rank],
                                     Index pixel, Index tap, Visitor visit) {
  if constexpr (Axis == Rank) {
    visit(pixel * a.channels, tap);
  } else {
    const WindowExtent& along = a.axes[Axis];
#pragma unroll 1
    for (int i = taps[Axis].first; i < taps[Axis].end; ++i) {
      const Index inner = Backwards
                              ? pixel * along.output + i
                              : pixel * along.input + taps[Axis].position + i * along.dilation;
      walk<Axis + 1, Backwards>(a, taps, inner, tap * along.size + i, visit);
    }
  }
}

/// A row-major position's place along its last axis. What is left is the position without that
/// axis.
__device__ inline Index take_axis(const Extents& extents, Index& position, int axis) {
  const Index outer = divided(extents, position, axis);
  const Index within = position - outer * extents.sizes[axis];
  position = outer;
  return within;
}

/// The window of some neighbouring channels of the output. Axes past the last have size 1.
template <int Rank, bool Backwards>
struct Placement {
  Taps taps[Rank];
  Index image;
  Index channel;

  __device__ __forceinline__ Placement(const WindowArguments& a, Index position) {
    channel = take_axis(a.results, position, max_window_axes + 1);
#pragma unroll
    for (int axis = Rank - 1; axis >= 0; --axis) {
      const Index place = take_axis(a.results, position, axis + 1);
      taps[axis] = Backwards ? windows_over(a.axes[axis], place) : taps_of(a.axes[axis], place);
    }
    image = position;
  }
};

/// Calls visit(position, LaneCount, placement) for this thread's results.
template <bool Backwards = false, typename Visitor>
__device__ __forceinline__ void for_own_windows(const WindowArguments& a, Visitor visit) {
  for_own_lanes<wide_lanes>(a.results, [&](Index position, auto count) {
    if (a.rank <= 2) {
      visit(position, count, Placement<2, Backwards>(a, position));
    } else {
      visit(position, count, Placement<max_window_axes, Backwards>(a, position));
    }
  });
}

}  // namespace tenon::cuda
