#pragma once

// From the sums of a QuantizedGemm to its output. Integer arithmetic is unsigned, so it wraps.

#include "cuda/quantized/quantized_parameters.h"
#include "cuda/tiles/grid.cuh"
#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

/// One value for each of the filters that a thread finishes.
template <typename T>
struct alignas(finished_filters * sizeof(T)) Quad {
  T values[finished_filters];
};

__device__ inline int input_zero_point_at(const void* address) {
  return address == nullptr ? 0 : *static_cast<const Element*>(address);
}

/// Adding this to a small float rounds it, and leaves the integer in the low bits.
constexpr float rounder = 0x1.8p23F;

/// The quantised value for `value`, less the zero, plus `rounder`.
__device__ __forceinline__ float quantize(const QuantizedFormat& quants, float value) {
  const float held = fminf(fmaxf(value, quants.lowest), quants.highest);
  // One step of Newton's turns the product with the reciprocal into the quotient, and keeps ties.
  const float guess = held * quants.reciprocal;
  return __fadd_rn(fmaf(fmaf(-guess, quants.scale, held), quants.reciprocal, guess), rounder);
}

/// Not inlined, since it is long and rare.
__device__ __noinline__ inline float apply_function(Activation activation, float value) {
  return activate(activation, value);
}

class Finisher {
 public:
  __device__ __forceinline__ Finisher(const QuantizedArguments& a, int first_filter)
      : a_(a), first_filter_(first_filter), count_(a.filters - first_filter) {
#pragma unroll
    for (int index = 0; index < finished_filters; ++index) {
      sum_bias_[index] = a.sum_bias == nullptr ? 0 : a.sum_bias[filter(index)];
      weight_zeros[index] = a.weight_zeros == nullptr ? 0 : a.weight_zeros[filter(index)];
      scales_[index] = a.scales == nullptr ? 1 : a.scales[filter(index)];
      bias_[index] = a.bias == nullptr ? 0 : a.bias[filter(index)];
    }
  }

  /// For sums of `k_size` products of raw values. What is left to the caller is to take off each
  /// weight zero times the sum of the quantised values.
  __device__ __forceinline__ void expect_raw_sums(const void* weight_sums, int k_size, int zero) {
    for_each([&](int index) {
      const unsigned total = static_cast<const unsigned*>(weight_sums)[filter(index)];
      sum_bias_[index] += zero * (weight_zeros[index] * k_size - total);
    });
  }

  /// The last filter stands in for those beyond it.
  __device__ __forceinline__ int filter(int index) const {
    return min(first_filter_ + index, a_.filters - 1);
  }

  /// Apart from finish(), so that several loads can be under way. Quantised values come in the
  /// first value.
  __device__ __forceinline__ Quad<unsigned> load_residual(Index pixel) const {
    Quad<unsigned> bits = {};
    const Index offset = pixel * a_.filters + first_filter_;
    const auto* bytes = static_cast<const uint8*>(a_.residual) + offset;
    const auto* words = static_cast<const unsigned*>(a_.residual) + offset;
    if (a_.residual == nullptr) {
      return bits;
    }
    if (a_.is_aligned && a_.residual_quants.is_present) {
      bits.values[0] = *reinterpret_cast<const unsigned*>(bytes);
    } else if (a_.is_aligned) {
      bits = *reinterpret_cast<const Quad<unsigned>*>(words);
    } else {
#pragma unroll
      for (int index = 0; index < finished_filters; ++index) {
        if (index < count_ && a_.residual_quants.is_present) {
          bits.values[0] |= static_cast<unsigned>(bytes[index]) << 8 * index;
        } else if (index < count_) {
          bits.values[index] = words[index];
        }
      }
    }
    return bits;
  }

  __device__ __forceinline__ void finish(Index pixel, Quad<unsigned> sums,
                                         const Quad<unsigned>& residual) const {
    for_each([&](int index) { sums.values[index] += sum_bias_[index]; });
    if (a_.gives_sums) {
      store(pixel, sums);
      return;
    }
    Quad<float> reals;
    float* y = reals.values;
    for_each([&](int index) {
      y[index] = fmaf(static_cast<int>(sums.values[index]), scales_[index], bias_[index]);
    });
    if (a_.rounded_to.is_present) {
      const float shift = rounder + (a_.rounded_from.zero - a_.rounded_to.zero);
      for_each([&](int index) {
        y[index] = __fmul_rn(quantize(a_.rounded_to, y[index]) - shift, a_.rounded_from.scale);
      });
    }
    add_residual(y, residual);
    if (a_.clamps) {
      for_each([&](int index) { y[index] = op_minimum(op_maximum(y[index], a_.low), a_.high); });
    }
    if (a_.activation != Activation::none) {
      for_each([&](int index) { y[index] = apply_function(a_.activation, y[index]); });
    }
    if (!a_.output_quants.is_present) {
      store(pixel, reals);
      return;
    }
    Quad<uint8> quants;
    for_each([&](int index) {
      quants.values[index] =
          __float_as_int(quantize(a_.output_quants, y[index])) + a_.output_quants.zero;
    });
    store(pixel, quants);
  }

  template <typename Work>
  __device__ __forceinline__ static void for_each(Work work) {
#pragma unroll
    for (int index = 0; index < finished_filters; ++index) {
      work(index);
    }
  }

  unsigned weight_zeros[finished_filters];

 private:
  __device__ __forceinline__ void add_residual(float* y, const Quad<unsigned>& residual) const {
    const QuantizedFormat& quants = a_.residual_quants;
    if (quants.is_present) {
      // Signed values move up by 128, and so does their zero.
      const unsigned word = residual.values[0] ^ (quants.is_signed ? 0x80808080 : 0);
      const float shift = rounder + (quants.zero + (quants.is_signed ? 128 : 0));
      for_each([&](int index) {
        const unsigned spliced = __byte_perm(word, __float_as_uint(rounder), 0x7650 + index);
        y[index] += __fmul_rn(__uint_as_float(spliced) - shift, quants.scale);
      });
    } else if (a_.residual != nullptr) {
      for_each([&](int index) { y[index] += __uint_as_float(residual.values[index]); });
    }
  }

  template <typename T>
  __device__ __forceinline__ void store(Index pixel, const Quad<T>& results) const {
    T* output = static_cast<T*>(a_.output) + (pixel * a_.filters + first_filter_);
    if (a_.is_aligned) {
      *reinterpret_cast<Quad<T>*>(output) = results;
      return;
    }
    for_each([&](int index) {
      if (index < count_) {
        output[index] = results.values[index];
      }
    });
  }

  const QuantizedArguments& a_;
  int first_filter_;
  int count_;
  unsigned sum_bias_[finished_filters];
  float scales_[finished_filters];
  float bias_[finished_filters];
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
