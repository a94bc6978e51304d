#pragma once

// From the sums of a QuantizedGemm to its output. Integer arithmetic is unsigned, so it wraps.
//
// The module starts with quantized_form_source(), which defines the types RESULT and RESIDUAL,
// HAS_RESIDUAL, ROUNDS, CLAMPS, ACTIVATION, and how many neighbouring results are ALIGNED as one.

#include "cuda/quantized/quantized_parameters.h"
#include "cuda/tiles/lanes.cuh"
#include "cuda/tiles/quick_functions.cuh"

namespace tenon::cuda {

using Result = RESULT;
using Residual = RESIDUAL;
constexpr bool has_residual = HAS_RESIDUAL;

template <typename T>
constexpr bool is_integer_byte = same<T, int8> || same<T, uint8>;

/// One value for each of the filters that a thread finishes together.
template <typename T>
struct alignas(finished_filters * sizeof(T)) Quad {
  T values[finished_filters];
};

template <typename Work>
__device__ __forceinline__ void for_each_of_quad(Work work) {
#pragma unroll
  for (int index = 0; index < finished_filters; ++index) {
    work(index);
  }
}

__device__ inline int input_zero_point_at(const void* address) {
  if constexpr (same<Element, int8>) {
    return address == nullptr ? 0 : *static_cast<const int8*>(address);
  } else {
    return address == nullptr ? 0 : *static_cast<const uint8*>(address);
  }
}

/// What one filter's sums are finished with.
struct Factors {
  unsigned sum_bias;
  float scale;
  float bias;

  __device__ static Factors of(const QuantizedArguments& a, int filter) {
    return {a.sum_bias == nullptr ? 0 : static_cast<unsigned>(a.sum_bias[filter]),
            (a.scales == nullptr ? 1 : a.scales[filter]) / a.finish.divisor,
            a.bias == nullptr ? 0 : a.bias[filter] / a.finish.divisor};
  }
};

struct QuadFactors {
  Quad<unsigned> sum_biases;
  Quad<float> scales;
  Quad<float> biases;

  __device__ void set(int index, const Factors& factors) {
    sum_biases.values[index] = factors.sum_bias;
    scales.values[index] = factors.scale;
    biases.values[index] = factors.bias;
  }
};

/// Adding this to a small float rounds it, and leaves the integer in the low bits.
constexpr float rounder = 0x1.8p23F;

__device__ __forceinline__ float clamp_and_round(float value, float low, float high) {
  return __fadd_rn(fminf(fmaxf(value, low), high), rounder);
}

/// Less its zero.
template <typename T>
__device__ __forceinline__ float residual_at(const Requantization& finish, const Quad<T>& residual,
                                             int index) {
  if constexpr (is_integer_byte<T>) {
    // Signed values move up by 128, and so does their zero.
    constexpr int raise = same<T, int8> ? 128 : 0;
    const unsigned word = same_bits<unsigned>(residual) ^ raise * 0x01010101U;
    return __uint_as_float(__byte_perm(word, __float_as_uint(rounder), 0x7650 + index)) -
           (rounder + (finish.residual_zero + raise));
  } else {
    return widen(residual.values[index]);
  }
}

__device__ __forceinline__ float apply_function(float value) {
  constexpr auto function = static_cast<Activation>(ACTIVATION);
  if constexpr (sizeof(Result) < sizeof(float)) {
    return quick_activate<function>(value);
  } else {
    return activate(function, value);
  }
}

template <typename T>
__device__ __forceinline__ Quad<T> narrowed(const Requantization& finish, const float (&y)[4]) {
  if constexpr (is_integer_byte<T>) {
    // The four bytes are summed in their places, where none is negative and so none carries.
    constexpr int raise = same<T, int8> ? 128 : 0;
    unsigned word = (finish.output_zero + raise - __float_as_uint(rounder)) * 0x01010101U;
    for_each_of_quad([&](int index) {
      const float rounded = clamp_and_round(y[index], finish.output_low, finish.output_high);
      word += __float_as_uint(rounded) << 8 * index;
    });
    return same_bits<Quad<T>>(word ^ raise * 0x01010101U);
#if __CUDA_ARCH__ >= 890
  } else if constexpr (same<T, float8e4m3fn>) {
    return same_bits<Quad<T>>(saturated_float8s(y[0], y[1]) |
                              unsigned{saturated_float8s(y[2], y[3])} << 16);
#endif
#if __CUDA_ARCH__ >= 800
  } else if constexpr (sizeof(T) == 2) {
    return same_bits<Quad<T>>(Words<8>{{pack<T>(y[0], y[1]), pack<T>(y[2], y[3])}});
#endif
  } else {
    return {{convert<T>(y[0]), convert<T>(y[1]), convert<T>(y[2]), convert<T>(y[3])}};
  }
}

template <typename Sum, typename Output = Result>
__device__ __forceinline__ Quad<Output> requantize(const Requantization& finish, Quad<Sum> sums,
                                                   const QuadFactors& factors,
                                                   const Quad<Residual>& residual) {
  if constexpr (!same<Sum, float>) {
    for_each_of_quad([&](int index) { sums.values[index] += factors.sum_biases.values[index]; });
  }
  if constexpr (same<Output, int32>) {
    return same_bits<Quad<Output>>(sums);
  } else {
    float y[finished_filters];
    for_each_of_quad([&](int index) {
      const float sum = same<Sum, float> ? sums.values[index]
                                         : static_cast<float>(static_cast<int>(sums.values[index]));
      float value = fmaf(sum, factors.scales.values[index], factors.biases.values[index]);
      if constexpr (ROUNDS) {
        value = clamp_and_round(value, finish.rounded_low, finish.rounded_high) - rounder;
        value = fmaf(value, finish.rounded_factor, finish.rounded_addend);
      }
      if constexpr (has_residual) {
        value = fmaf(residual_at(finish, residual, index), finish.residual_factor, value);
      }
      // The rewrites give a GEMM bounds or a function, and never both.
      if constexpr (ACTIVATION != 0) {
        value = apply_function(value) * (sizeof(Output) == 1 ? finish.function_factor : 1);
      } else if constexpr (CLAMPS) {
        value = op_minimum(op_maximum(value, finish.low), finish.high);
      }
      y[index] = value;
    });
    return narrowed<Output>(finish, y);
  }
}

/// `Count` results of one pixel, from `first` on. Those past the last filter are left out.
template <int Count>
class Stretch {
 public:
  template <typename T>
  struct Of {
    Quad<T> quads[Count / finished_filters];
  };

  __device__ Stretch(const QuantizedArguments& a, Index pixel, int first)
      : a_(a),
        offset_(pixel * a.filters + first),
        count_(pixel < a.pixels ? a.filters - first : 0) {}

  __device__ __forceinline__ Of<Residual> load_residual() const {
    Lanes<Residual, piece> pieces[Count / piece] = {};
#pragma unroll
    for (int i = 0; has_residual && i < Count / piece; ++i) {
      const auto* source = static_cast<const Residual*>(a_.residual) + offset_ + i * piece;
      pieces[i] = load_if<Lanes<Residual, piece>>(i * piece < count_, source);
    }
    return same_bits<Of<Residual>>(pieces);
  }

  __device__ __forceinline__ void store(const Of<Result>& results) const {
    const auto pieces = same_bits<Lanes<Lanes<Result, piece>, Count / piece>>(results);
#pragma unroll
    for (int i = 0; i < Count / piece; ++i) {
      if (i * piece < count_) {
        store_whole(static_cast<Result*>(a_.output) + offset_ + i * piece, pieces.at[i]);
      }
    }
  }

 private:
  static constexpr int piece = ALIGNED < Count ? ALIGNED : Count;

  const QuantizedArguments& a_;
  Index offset_;
  int count_;
};

/// For a thread that keeps one quad of filters, and whose sums are integers.
class Finisher {
 public:
  __device__ __forceinline__ Finisher(const QuantizedArguments& a, int first_filter)
      : a_(a), first_filter_(first_filter) {
    for_each_of_quad([&](int index) {
      factors_.set(index, Factors::of(a, filter(index)));
      weight_zeros[index] = a.weight_zeros == nullptr ? 0 : a.weight_zeros[filter(index)];
    });
  }

  /// For sums of `k_size` products of raw values. What is left to the caller is to take off each
  /// weight zero times the sum of the quantised values.
  __device__ __forceinline__ void expect_raw_sums(int k_size, int zero) {
    for_each_of_quad([&](int index) {
      factors_.sum_biases.values[index] +=
          zero * (weight_zeros[index] * k_size - a_.weight_sums[filter(index)]);
    });
  }

  /// The last filter stands in for those beyond it.
  __device__ __forceinline__ int filter(int index) const {
    return min(first_filter_ + index, a_.filters - 1);
  }

  /// Apart from finish(), so that several loads can be under way.
  __device__ __forceinline__ Quad<Residual> load_residual(Index pixel) const {
    return stretch(pixel).load_residual().quads[0];
  }

  __device__ __forceinline__ void finish(Index pixel, const Quad<unsigned>& sums,
                                         const Quad<Residual>& residual) const {
    stretch(pixel).store({{requantize(a_.finish, sums, factors_, residual)}});
  }

  unsigned weight_zeros[finished_filters];

 private:
  __device__ Stretch<finished_filters> stretch(Index pixel) const {
    return {a_, pixel, first_filter_};
  }

  const QuantizedArguments& a_;
  int first_filter_;
  QuadFactors factors_;
};

/// Where the window of an output pixel starts, along the last `Axes` axes.
template <int Axes>
struct Corner {
  int coordinates[Axes];
  /// In the input. It may lie in the padding.
  Index offset;

  Corner() = default;

  __device__ __forceinline__ Corner(const QuantizedArguments& a, Index pixel) : offset(0) {
    Index stride = a.channels;
#pragma unroll
    for (int axis = Axes - 1; axis >= 0; --axis) {
      const QuantizedAxis& along = a.axes[max_window_axes - Axes + axis];
      const Index outer = along.output == 1 ? pixel : pixel / along.output;
      coordinates[axis] = static_cast<int>(pixel - outer * along.output) * along.stride - along.pad;
      offset += coordinates[axis] * stride;
      stride *= along.input;
      pixel = outer;
    }
    offset += pixel * stride;
  }
};

}  // namespace tenon::cuda
