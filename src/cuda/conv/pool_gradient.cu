// MaxPoolGradient. One kernel notes where each window's largest element is, and one has each
// element collect its share. So no sum needs atomics.

#include "cuda/conv/window_walk.cuh"

namespace tenon::cuda {

/// A choice is the low bits of the offset of a pixel. Those of no pixel are this.
constexpr unsigned no_choice(Index image_offset) {
  return image_offset - 1;
}

extern "C" __global__ void __launch_bounds__(block_threads)
    choose_maxima(const __grid_constant__ WindowArguments a, unsigned* choices) {
  pdl_wait_then_launch();
  for_own_windows(a, [&](Index position, auto lanes, const auto& window) {
    constexpr int count = lanes.value;
    Index image_offset = window.image * a.channels;
    for (const WindowExtent& along : a.axes) {
      image_offset *= along.input;
    }
    Number largest[count] = {};
    Lanes<unsigned, count> chosen;
#pragma unroll
    for (unsigned& choice : chosen.at) {
      choice = no_choice(image_offset);
    }
    bool is_first = true;
    walk<0>(a, window.taps, window.image, 0, [&](Index offset, Index) {
      const auto values =
          load_lanes<count>(static_cast<const Element*>(a.input) + offset + window.channel);
#pragma unroll
      for (int i = 0; i < count; ++i) {
        const Number value = widen(values.at[i]);
        if (is_first || (!(value <= largest[i]) && largest[i] == largest[i])) {
          largest[i] = value;
          chosen.at[i] = offset;
        }
      }
      is_first = false;
    });
    store_lanes(choices + position, chosen);
  });
}

/// Its input is the result's gradient, and `results` has the image's shape.
extern "C" __global__ void __launch_bounds__(block_threads)
    collect_gradients(const __grid_constant__ WindowArguments a, const unsigned* choices) {
  pdl_wait_then_launch();
  for_own_windows<true>(a, [&](Index position, auto lanes, const auto& windows) {
    constexpr int count = lanes.value;
    const auto own = static_cast<unsigned>(position - windows.channel);
    Number sums[count] = {};
    walk<0, true>(a, windows.taps, windows.image, 0, [&](Index offset, Index) {
      const auto chosen = load_lanes<count>(choices + offset + windows.channel);
      const auto gradients =
          load_lanes<count>(static_cast<const Element*>(a.input) + offset + windows.channel);
#pragma unroll
      for (int i = 0; i < count; ++i) {
        sums[i] += chosen.at[i] == own ? widen(gradients.at[i]) : 0;
      }
    });
    Lanes<Element, count> results;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      results.at[i] = convert<Element>(sums[i]);
    }
    store_lanes(static_cast<Element*>(a.output) + position, results);
  });
}

}  // namespace tenon::cuda
