// Depthwise convolutions and pools over one or two axes. The module defines the window's HEIGHT,
// WIDTH and STRIDE along a line, the channels that a thread takes as LANES, HAS_RESIDUAL, and POOL
// if it is one.
//
// A thread has a strip of outputs along a line. It loads each pixel under one row of their windows
// once, for all the taps that meet it. No load is behind a branch, so a row's are on their way
// together. With one channel that would leave the threads' loads far apart, so the host then swaps
// the two axes, and a strip runs down the image.

#include "cuda/conv/depthwise_parameters.h"
#include "cuda/gemm/activation.cuh"
#include "cuda/tiles/lanes.cuh"

namespace tenon::cuda {

enum class Kind { convolution, maximum, average };

#ifdef POOL
constexpr Kind kind = Kind::POOL;
#else
constexpr Kind kind = Kind::convolution;
#endif

constexpr bool is_swapped = SWAPS_AXES;

struct alignas(sizeof(Element) * LANES) Pixel {
  Element at[LANES];
};

using Totals = Lanes<Number, LANES>;

__device__ __forceinline__ Pixel load_pixel(const void* memory, Index offset, bool is_real) {
  return load_if<Pixel>(is_real, static_cast<const Element*>(memory) + offset);
}

__device__ __forceinline__ Totals widen(const Pixel& pixel) {
  Totals values;
#pragma unroll
  for (int i = 0; i < LANES; ++i) {
    values.at[i] = widen(pixel.at[i]);
  }
  return values;
}

__device__ inline int counted_taps(const StripArguments& a, int axis, int output, int size) {
  const GemmAxis& along = axis == 0 ? a.down : a.across;
  int count = 0;
#pragma unroll
  for (int tap = 0; tap < size; ++tap) {
    const int place = output * along.stride + tap * along.dilation - along.pad;
    count += place >= a.counted_begins[axis] && place < a.counted_ends[axis] ? 1 : 0;
  }
  return count;
}

template <int Pixels>
class Strip {
 public:
  static constexpr int span = (Pixels - 1) * STRIDE + WIDTH;

  __device__ Strip(const StripArguments& a, int thread) : a_(a) {
    const int row = thread / a.chunk_threads;
    const int chunk = row / a.down.output;
    const int strip = chunk / a.chunks % a.line_strips;
    channel_ = (chunk % a.chunks * a.chunk_threads.value + thread % a.chunk_threads) * LANES;
    y_ = row % a.down.output;
    x_ = strip / a.spacing * a.spacing.value * Pixels + strip % a.spacing;
    image_ = chunk / a.chunks / a.line_strips;
#pragma unroll
    for (int i = 0; i < Pixels * LANES; ++i) {
      totals_[i / LANES].at[i % LANES] = kind == Kind::maximum ? lowest() : 0;
    }
  }

  /// What lies under one row of the windows.
  struct Row {
    Pixel weights[WIDTH];
    Pixel pixels[span];
  };

  /// The padding is zeros. For a maximum it repeats a pixel that the window has anyway.
  __device__ __forceinline__ void load(int number, Row& row) const {
    const int y = placed(y_ * a_.down.stride + number * a_.down.dilation - a_.down.pad, a_.down);
    const int x = x_ * STRIDE - a_.across.pad;
    const bool has_line = is_inside(y, a_.down);
    const Element* line = static_cast<const Element*>(a_.image) + channel_ +
                          first_pixel(y, 0, a_.down.input, a_.across.input) * a_.pitches.input;
#pragma unroll
    for (int place = 0; place < span; ++place) {
      const int own = placed(x + place * a_.spacing.value, a_.across);
      row.pixels[place] =
          load_pixel(line, own * pixel_step(a_.down.input) * static_cast<int>(a_.pitches.input),
                     has_line && is_inside(own, a_.across));
    }
#pragma unroll
    for (int tap = 0; kind == Kind::convolution && tap < WIDTH; ++tap) {
      row.weights[tap] = load_pixel(
          a_.filters,
          (is_swapped ? tap * HEIGHT + number : number * WIDTH + tap) * a_.channels + channel_,
          true);
    }
  }

  __device__ __forceinline__ void add(const Row& row) {
#pragma unroll
    for (int place = 0; place < span; ++place) {
      const Totals values = widen(row.pixels[place]);
#pragma unroll
      for (int pixel = 0; pixel < Pixels; ++pixel) {
        if (const int tap = place - pixel * STRIDE; tap >= 0 && tap < WIDTH) {
          add(totals_[pixel], values, row.weights[tap]);
        }
      }
    }
  }

  __device__ __forceinline__ void store() const {
    const Totals bias = widen(load_pixel(a_.epilogue.bias, channel_, a_.epilogue.bias != nullptr));
    const Index first = first_pixel(y_, x_, a_.down.output.value, a_.across.output.value);
    const int spacing = a_.spacing.value * pixel_step(a_.down.output.value);
    const auto exists = [&](int pixel) {
      return x_ + pixel * a_.spacing.value < a_.across.output.value;
    };
    Pixel residuals[Pixels];
#pragma unroll
    for (int pixel = 0; HAS_RESIDUAL && pixel < Pixels; ++pixel) {
      const Index offset = (first + pixel * spacing) * a_.pitches.residual + channel_;
      residuals[pixel] = load_pixel(a_.epilogue.residual, offset, exists(pixel));
    }
    Element* output = static_cast<Element*>(a_.output) + first * a_.pitches.output + channel_;
    const int step = spacing * static_cast<int>(a_.pitches.output);
    constexpr bool is_quick = sizeof(Element) == 2;
    Finisher<LANES, is_quick> finisher(a_.epilogue, channel_, a_.channels - 1);
#pragma unroll
    for (int pixel = 0; pixel < Pixels; ++pixel) {
      Totals totals = totals_[pixel];
#pragma unroll
      for (int i = 0; i < LANES; ++i) {
        totals.at[i] = finish(totals.at[i], bias.at[i], x_ + pixel * a_.spacing.value);
      }
      if constexpr (kind == Kind::convolution) {
        finisher.template finish<HAS_RESIDUAL>(totals.at, residuals[pixel].at);
      }
      Pixel results;
#pragma unroll
      for (int i = 0; i < LANES; ++i) {
        results.at[i] = convert<Element>(totals.at[i]);
      }
      if (exists(pixel)) {
        store_whole(output + pixel * step, results);
      }
    }
  }

 private:
  __device__ Index first_pixel(int y, int x, int height, int width) const {
    return is_swapped ? (Index{image_} * width + x) * height + y
                      : (Index{image_} * height + y) * width + x;
  }

  /// The pixels from one of a strip to the next.
  __device__ static int pixel_step(int height) { return is_swapped ? height : 1; }

  __device__ static int placed(int position, const GemmAxis& along) {
    return kind == Kind::maximum ? min(max(position, 0), along.input - 1) : position;
  }

  __device__ static bool is_inside(int position, const GemmAxis& along) {
    return kind == Kind::maximum ||
           static_cast<unsigned>(position) < static_cast<unsigned>(along.input);
  }

  __device__ __forceinline__ static void add(Totals& totals, const Totals& values,
                                             const Pixel& weights) {
#pragma unroll
    for (int i = 0; i < LANES; ++i) {
      if constexpr (kind == Kind::maximum) {
        totals.at[i] = op_maximum(totals.at[i], values.at[i]);
      } else if constexpr (kind == Kind::average) {
        totals.at[i] += values.at[i];
      } else {
        totals.at[i] += values.at[i] * widen(weights.at[i]);
      }
    }
  }

  __device__ __forceinline__ Number finish(Number total, Number bias, int x) const {
    if constexpr (kind == Kind::convolution) {
      return total + bias;
    } else if constexpr (kind == Kind::average) {
      const Number count = counted_taps(a_, 0, y_, HEIGHT) * counted_taps(a_, 1, x, WIDTH);
      return sizeof(Element) == 2 ? total * (1 / count) : total / count;
    } else {
      return total;
    }
  }

  const StripArguments& a_;
  int channel_;
  int y_;
  int x_;
  int image_;
  Totals totals_[Pixels];
};

template <int Pixels>
__device__ __forceinline__ void run_strip(const StripArguments& a) {
  const int thread = static_cast<int>(thread_index());
  Strip<Pixels> strip(a, thread);
  pdl_wait_then_launch();
  if (thread >= a.threads) {
    return;
  }
  // All the rows are on their way at once, if the registers hold them.
  constexpr int most_loads = 32;
  constexpr int rows = HEIGHT * Strip<Pixels>::span <= most_loads ? HEIGHT : 1;
#pragma unroll(Pixels == short_strip_pixels && WIDTH <= 9 ? HEIGHT / rows : 1)
  for (int first = 0; first < HEIGHT; first += rows) {
    typename Strip<Pixels>::Row loaded[rows];
#pragma unroll
    for (int row = 0; row < rows; ++row) {
      strip.load(first + row, loaded[row]);
    }
#pragma unroll
    for (const auto& row : loaded) {
      strip.add(row);
    }
  }
  strip.store();
}

extern "C" __global__ void __launch_bounds__(block_threads, 2)
    long_strips(const __grid_constant__ StripArguments a) {
  run_strip<long_strip_pixels(STRIDE)>(a);
}

/// For so little work that latency counts.
extern "C" __global__ void __launch_bounds__(block_threads, 2)
    short_strips(const __grid_constant__ StripArguments a) {
  run_strip<short_strip_pixels>(a);
}

}  // namespace tenon::cuda
