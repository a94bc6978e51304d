// Depthwise convolutions and pools over one or two axes. The module defines the window's HEIGHT,
// WIDTH and STRIDE along a line, the channels that a thread takes as LANES, and POOL if it is one.
//
// A thread has a strip of outputs along a line. It loads each pixel under one row of their windows
// once, for all the taps that meet it. No load is behind a branch, so a row's are on their way
// together.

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

struct alignas(sizeof(Element) * LANES) Pixel {
  Element at[LANES];
};

using Totals = Lanes<Number, LANES>;

__device__ __forceinline__ Totals load_pixel(const void* memory, Index offset, bool is_real) {
  const Pixel pixel = load_if<Pixel>(is_real, static_cast<const Element*>(memory) + offset);
  Totals values;
#pragma unroll
  for (int i = 0; i < LANES; ++i) {
    values.at[i] = kind == Kind::maximum && !is_real ? lowest() : widen(pixel.at[i]);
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

  __device__ __forceinline__ void add_row(int row) {
    const int y = y_ * a_.down.stride + row * a_.down.dilation - a_.down.pad;
    const int x = x_ * STRIDE - a_.across.pad;
    const bool has_line = static_cast<unsigned>(y) < static_cast<unsigned>(a_.down.input);
    const Element* line =
        static_cast<const Element*>(a_.image) + channel_ +
        ((Index{image_} * a_.down.input + y) * a_.across.input + x) * a_.pitches.input;
    const int step = a_.spacing.value * static_cast<int>(a_.pitches.input);
    Totals weights[WIDTH];
#pragma unroll
    for (int tap = 0; kind == Kind::convolution && tap < WIDTH; ++tap) {
      weights[tap] = load_pixel(a_.filters, (row * WIDTH + tap) * a_.channels + channel_, true);
    }
#pragma unroll
    for (int place = 0; place < (Pixels - 1) * STRIDE + WIDTH; ++place) {
      const bool is_inside = has_line && static_cast<unsigned>(x + place * a_.spacing.value) <
                                             static_cast<unsigned>(a_.across.input);
      const Totals values = load_pixel(line, place * step, is_inside);
#pragma unroll
      for (int pixel = 0; pixel < Pixels; ++pixel) {
        if (const int tap = place - pixel * STRIDE; tap >= 0 && tap < WIDTH) {
          add(totals_[pixel], values, weights[tap], is_inside);
        }
      }
    }
  }

  __device__ __forceinline__ void store() const {
    const Totals bias = load_pixel(a_.epilogue.bias, channel_, a_.epilogue.bias != nullptr);
    const Index line = (Index{image_} * a_.down.output.value + y_) * a_.across.output.value;
#pragma unroll
    for (int pixel = 0; pixel < Pixels; ++pixel) {
      const int x = x_ + pixel * a_.spacing.value;
      if (x >= a_.across.output.value) {
        break;
      }
      Totals totals = totals_[pixel];
      if (kind == Kind::convolution && a_.epilogue.residual != nullptr) {
        const Totals residual =
            load_pixel(a_.epilogue.residual, (line + x) * a_.pitches.residual + channel_, true);
#pragma unroll
        for (int i = 0; i < LANES; ++i) {
          totals.at[i] += residual.at[i];
        }
      }
      Pixel results;
#pragma unroll
      for (int i = 0; i < LANES; ++i) {
        results.at[i] = convert<Element>(finish(totals.at[i], bias.at[i], x));
      }
      Element* output = static_cast<Element*>(a_.output) + channel_;
      store_whole(output + (line + x) * a_.pitches.output, results);
    }
  }

 private:
  /// Nothing is added in the padding, where a product with an infinity would not be 0.
  __device__ __forceinline__ static void add(Totals& totals, const Totals& values,
                                             const Totals& weights, bool is_inside) {
#pragma unroll
    for (int i = 0; i < LANES; ++i) {
      if constexpr (kind == Kind::maximum) {
        totals.at[i] = op_maximum(totals.at[i], values.at[i]);
      } else if constexpr (kind == Kind::average) {
        totals.at[i] += values.at[i];
      } else if (is_inside) {
        totals.at[i] += values.at[i] * weights.at[i];
      }
    }
  }

  __device__ __forceinline__ Number finish(Number total, Number bias, int x) const {
    if constexpr (kind == Kind::convolution) {
      return finish_sum < sizeof(Element) == 2 > (a_.epilogue, total + bias);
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
  constexpr int most_unrolled_loads = 48;
  constexpr bool unrolls = HEIGHT * (Pixels * STRIDE + WIDTH) <= most_unrolled_loads;
  const int thread = static_cast<int>(thread_index());
  Strip<Pixels> strip(a, thread);
  pdl_wait_then_launch();
  if (thread >= a.threads) {
    return;
  }
#pragma unroll(unrolls ? HEIGHT : 1)
  for (int row = 0; row < HEIGHT; ++row) {
    strip.add_row(row);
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
