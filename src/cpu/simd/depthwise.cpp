// A depthwise convolution along one row. A tile is seven output pixels by one vector of channels.
// For the usual windows, each input pixel is loaded once and meets all its taps in registers.

#include "cpu/simd/kernels.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

constexpr int tile_pixels = 7;

/// Gives each lane the channel that a line's taps meet.
template <bool InGroups>
HWY_INLINE Vector load_pixel(const float* pixel, DepthwiseLine line, int64_t count = lanes) {
  if constexpr (InGroups) {
    const hn::RebindToSigned<Tag> places;
    const auto partners = hn::Xor(hn::Iota(places, 0), hn::Set(places, line.partner));
    return hn::TableLookupLanes(load(pixel), hn::IndicesFromVec(Tag(), partners));
  } else {
    return load(pixel, count);
  }
}

/// A window whose size and stride are known at compile time, and which has no dilation.
template <int Size, int Stride, bool InGroups = false>
struct FixedWindow {
  static HWY_INLINE void add_line(const DepthwiseStretch& stretch, DepthwiseLine line,
                                  int64_t column, int64_t /*count*/, Vector (&sums)[tile_pixels]) {
    Vector taps[Size];
#pragma GCC unroll 7
    for (int tap = 0; tap < Size; ++tap) {
      taps[tap] = load(line.taps + tap * stretch.channels);
    }
    int64_t offset = column * stretch.channels;
    const auto end = static_cast<std::uint64_t>(stretch.input_width * stretch.channels);
#pragma GCC unroll 20
    for (int step = 0; step < (tile_pixels - 1) * Stride + Size;
         ++step, offset += stretch.channels) {
      // A negative offset is large as an unsigned one.
      if (HWY_UNLIKELY(static_cast<std::uint64_t>(offset) >= end)) {
        continue;
      }
      const Vector pixel = load_pixel<InGroups>(line.pixels + offset, line);
#pragma GCC unroll 7
      for (int x = 0; x < tile_pixels; ++x) {
        if (const int tap = step - x * Stride; tap >= 0 && tap < Size) {
          sums[x] = hn::MulAdd(pixel, taps[tap], sums[x]);
        }
      }
    }
  }
};

template <bool InGroups = false>
struct AnyWindow {
  static HWY_INLINE void add_line(const DepthwiseStretch& stretch, DepthwiseLine line,
                                  int64_t column, int64_t count, Vector (&sums)[tile_pixels]) {
    for (int64_t tap = 0; tap < stretch.along.size; ++tap) {
      const Vector weight = load(line.taps + tap * stretch.channels, count);
#pragma GCC unroll 7
      for (int x = 0; x < tile_pixels; ++x) {
        const int64_t at = column + x * stretch.along.stride + tap * stretch.along.dilation;
        if (at >= 0 && at < stretch.input_width) {
          sums[x] =
              hn::MulAdd(load_pixel<InGroups>(line.pixels + at * stretch.channels, line, count),
                         weight, sums[x]);
        }
      }
    }
  }
};

template <typename Shape>
HWY_INLINE void convolve_tile(const DepthwiseStretch& stretch, int64_t pixel, int64_t channel,
                              int64_t count) {
  Vector sums[tile_pixels];
  const Vector bias = stretch.bias == nullptr ? splat(0) : load(stretch.bias + channel, count);
#pragma GCC unroll 7
  for (Vector& sum : sums) {
    sum = bias;
  }
  const int64_t column = (stretch.first + pixel) * stretch.along.stride - stretch.along.pad_begin;
  for (const DepthwiseLine line : stretch.lines) {
    Shape::add_line(stretch, {line.pixels + channel, line.taps + channel, line.partner}, column,
                    count, sums);
  }
#pragma GCC unroll 7
  for (int x = 0; x < tile_pixels; ++x) {
    if (pixel + x < stretch.pixels) {
      const int64_t offset = (pixel + x) * stretch.channels + channel;
      const Vector sum =
          stretch.residual == nullptr ? sums[x] : sums[x] + load(stretch.residual + offset, count);
      store(clamp(sum, splat(stretch.low), splat(stretch.high)), stretch.output + offset, count);
    }
  }
}

/// A last vector that would be partial overlaps the one before instead.
template <typename Shape>
HWY_NOINLINE HWY_FLATTEN void convolve_whole_vectors(const DepthwiseStretch stretch) {
  for (int64_t pixel = 0; pixel < stretch.pixels; pixel += tile_pixels) {
    for (int64_t channel = 0; channel < stretch.channels; channel += lanes) {
      convolve_tile<Shape>(stretch, pixel, std::min(channel, stretch.channels - lanes), lanes);
    }
  }
}

void convolve_depthwise(const DepthwiseStretch& stretch) {
  const auto is = [&](int64_t size, int64_t stride) {
    return stretch.along.size == size && stretch.along.stride == stride &&
           stretch.along.dilation == 1;
  };
  if (stretch.channels < lanes) {
    for (int64_t pixel = 0; pixel < stretch.pixels; pixel += tile_pixels) {
      convolve_tile<AnyWindow<>>(stretch, pixel, 0, stretch.channels);
    }
  } else if (stretch.group_width > 1 && is(3, 1)) {
    convolve_whole_vectors<FixedWindow<3, 1, true>>(stretch);
  } else if (stretch.group_width > 1) {
    convolve_whole_vectors<AnyWindow<true>>(stretch);
  } else if (is(3, 1)) {
    convolve_whole_vectors<FixedWindow<3, 1>>(stretch);
  } else if (is(3, 2)) {
    convolve_whole_vectors<FixedWindow<3, 2>>(stretch);
  } else if (is(5, 1)) {
    convolve_whole_vectors<FixedWindow<5, 1>>(stretch);
  } else if (is(5, 2)) {
    convolve_whole_vectors<FixedWindow<5, 2>>(stretch);
  } else if (is(7, 1)) {
    convolve_whole_vectors<FixedWindow<7, 1>>(stretch);
  } else {
    convolve_whole_vectors<AnyWindow<>>(stretch);
  }
}

DepthwiseKernels table() {
  return {convolve_depthwise};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::DepthwiseKernels tenon::cpu::depthwise_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
