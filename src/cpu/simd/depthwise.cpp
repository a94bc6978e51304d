// A depthwise convolution along one row. A tile is eight output pixels by one vector of channels.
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

constexpr int tile_pixels = 8;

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

/// A window whose size and stride are known at compile time. If it is dilated, a tile's pixels lie
/// as far apart as its taps, and so still share their inputs.
///
/// With `IsFull` there is no dilation, all of a tile lies in the stretch, and no more than half a
/// window in the padding. That spares most of the tests, which take as long as the arithmetic.
template <int Size, int Stride, bool InGroups = false, bool IsFull = false>
struct FixedWindow {
  static constexpr bool is_full = IsFull;
  static constexpr int steps = (tile_pixels - 1) * Stride + Size;

  static HWY_INLINE int64_t pitch(const DepthwiseStretch& stretch) {
    return IsFull ? 1 : stretch.along.dilation;
  }

  static HWY_INLINE void add_line(const DepthwiseStretch& stretch, DepthwiseLine line,
                                  int64_t column, int64_t /*count*/, Vector (&sums)[tile_pixels]) {
    Vector taps[Size];
#pragma GCC unroll 8
    for (int tap = 0; tap < Size; ++tap) {
      taps[tap] = load(line.taps + tap * stretch.channels);
    }
    int64_t offset = column * stretch.input_stride;
    const auto end = static_cast<std::uint64_t>(stretch.input_width * stretch.input_stride);
#pragma GCC unroll 21
    for (int step = 0; step < steps; ++step, offset += pitch(stretch) * stretch.input_stride) {
      // A negative offset is large as an unsigned one.
      const bool is_inside = IsFull && step >= Size / 2 && step < steps - Size / 2;
      if (!is_inside && HWY_UNLIKELY(static_cast<std::uint64_t>(offset) >= end)) {
        continue;
      }
      const Vector pixel = load_pixel<InGroups>(line.pixels + offset, line);
#pragma GCC unroll 8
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
  static constexpr bool is_full = false;

  static HWY_INLINE int64_t pitch(const DepthwiseStretch& /*stretch*/) { return 1; }

  static HWY_INLINE void add_line(const DepthwiseStretch& stretch, DepthwiseLine line,
                                  int64_t column, int64_t count, Vector (&sums)[tile_pixels]) {
    for (int64_t tap = 0; tap < stretch.along.size; ++tap) {
      const Vector weight = load(line.taps + tap * stretch.channels, count);
      const auto end = static_cast<std::uint64_t>(stretch.input_width * stretch.input_stride);
      int64_t offset = (column + tap * stretch.along.dilation) * stretch.input_stride;
#pragma GCC unroll 8
      for (int x = 0; x < tile_pixels; ++x, offset += stretch.along.stride * stretch.input_stride) {
        if (HWY_LIKELY(static_cast<std::uint64_t>(offset) < end)) {
          sums[x] =
              hn::MulAdd(load_pixel<InGroups>(line.pixels + offset, line, count), weight, sums[x]);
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
#pragma GCC unroll 8
  for (Vector& sum : sums) {
    sum = bias;
  }
  const int64_t column = (stretch.first + pixel) * stretch.along.stride - stretch.along.pad_begin;
  for (const DepthwiseLine line : stretch.lines) {
    Shape::add_line(stretch, {line.pixels + channel, line.taps + channel, line.partner}, column,
                    count, sums);
  }
  const auto for_each_sum = [&](auto visit) HWY_ATTR {
    int64_t offset = pixel * stretch.output_stride + channel;
#pragma GCC unroll 8
    for (int x = 0; x < tile_pixels; ++x, offset += Shape::pitch(stretch) * stretch.output_stride) {
      if (Shape::is_full || pixel + x * Shape::pitch(stretch) < stretch.pixels) {
        visit(sums[x], offset);
      }
    }
  };
  if (stretch.residual != nullptr) {
    for_each_sum([&](Vector& sum, int64_t offset)
                     HWY_ATTR { sum += load(stretch.residual + offset, count); });
  }
  for_each_sum([&](Vector sum, int64_t offset) HWY_ATTR {
    store(clamp(sum, splat(stretch.low), splat(stretch.high)), stretch.output + offset, count);
  });
}

/// A last vector, or a last full tile, that would be partial overlaps the one before instead.
template <typename Shape>
HWY_NOINLINE HWY_FLATTEN void convolve_whole_vectors(const DepthwiseStretch stretch) {
  const int64_t pitch = Shape::pitch(stretch);
  for (int64_t first = 0; first < stretch.pixels; first += tile_pixels * pitch) {
    for (int64_t pixel = first; pixel < std::min(first + pitch, stretch.pixels); ++pixel) {
      for (int64_t channel = 0; channel < stretch.channels; channel += lanes) {
        convolve_tile<Shape>(stretch,
                             Shape::is_full ? std::min(pixel, stretch.pixels - tile_pixels) : pixel,
                             std::min(channel, stretch.channels - lanes), lanes);
      }
    }
  }
}

template <int Size, int Stride>
void convolve_fixed(const DepthwiseStretch& stretch) {
  const int64_t first = stretch.first * Stride - stretch.along.pad_begin;
  const int64_t end = first + (stretch.pixels - 1) * Stride + Size;
  // The oldest processors are not worth the code of every form.
  if constexpr (lanes == 1) {
    convolve_whole_vectors<AnyWindow<>>(stretch);
  } else if (stretch.along.dilation == 1 && stretch.pixels >= tile_pixels &&
             std::max(-first, end - stretch.input_width) <= Size / 2) {
    convolve_whole_vectors<FixedWindow<Size, Stride, false, HWY_TARGET != HWY_SSE4>>(stretch);
  } else {
    convolve_whole_vectors<FixedWindow<Size, Stride>>(stretch);
  }
}

/// With a few channels and a stride of 1, a vector holds `across` whole pixels. Each load and store
/// is a whole vector, whose spare lanes belong to the next pixel.
template <int Vectors>
HWY_INLINE void convolve_packed_pixels(const DepthwiseStretch& stretch,
                                       const std::int32_t* channel_of, int64_t pixel,
                                       int64_t across) {
  const int64_t channels = stretch.channels;
  const auto places = hn::SetTableIndices(Tag(), channel_of);
  const auto repeated = [&](const float* values) HWY_ATTR {
    return hn::TableLookupLanes(load(values, channels), places);
  };
  const int64_t step = across * channels;
  Vector sums[Vectors];
#pragma GCC unroll 8
  for (Vector& sum : sums) {
    sum = stretch.bias == nullptr ? splat(0) : repeated(stretch.bias);
  }
  for (const DepthwiseLine line : stretch.lines) {
    const float* pixels =
        line.pixels + (stretch.first + pixel - stretch.along.pad_begin) * channels;
    for (int64_t tap = 0; tap < stretch.along.size;
         ++tap, pixels += stretch.along.dilation * channels) {
      const Vector weight = repeated(line.taps + tap * channels);
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v) {
        sums[v] = hn::MulAdd(load(pixels + v * step), weight, sums[v]);
      }
    }
  }
#pragma GCC unroll 8
  for (int v = 0; v < Vectors; ++v) {
    const int64_t offset = pixel * channels + v * step;
    const Vector sum =
        stretch.residual == nullptr ? sums[v] : sums[v] + load(stretch.residual + offset, step);
    store(clamp(sum, splat(stretch.low), splat(stretch.high)), stretch.output + offset,
          v + 1 < Vectors ? lanes : step);
  }
}

HWY_NOINLINE HWY_FLATTEN void convolve_few_channels(const DepthwiseStretch stretch) {
  const WindowAxis& along = stretch.along;
  const int64_t across = lanes / stretch.channels;
  HWY_ALIGN std::int32_t channel_of[lanes];
  for (int lane = 0, channel = 0; lane < lanes; ++lane) {
    channel_of[lane] = channel;
    channel = channel + 1 == stretch.channels ? 0 : channel + 1;
  }
  // The pixels whose windows, and the spare lanes after them, lie inside the row.
  const int64_t begin = along.pad_begin - stretch.first;
  const int64_t spare = across * stretch.channels < lanes ? 1 : 0;
  const int64_t end =
      std::min(stretch.pixels, begin + stretch.input_width - along.span() + 1 - spare);
  for (int64_t pixel = 0; pixel < stretch.pixels;) {
    const int64_t inside = along.stride == 1 && across > 1 && pixel >= begin ? end - pixel : 0;
    if (inside >= 8 * across) {
      convolve_packed_pixels<8>(stretch, channel_of, pixel, across);
      pixel += 8 * across;
    } else if (inside >= across) {
      convolve_packed_pixels<1>(stretch, channel_of, pixel, across);
      pixel += across;
    } else {
      convolve_tile<AnyWindow<>>(stretch, pixel, 0, stretch.channels);
      pixel += tile_pixels;
    }
  }
}

void convolve_depthwise(const DepthwiseStretch& stretch) {
  const auto is = [&](int64_t size, int64_t stride) {
    // With a wider dilation, most of a tile would lie outside the stretch.
    return stretch.along.size == size && stretch.along.stride == stride &&
           stretch.along.dilation <= 1 + stretch.pixels / 4;
  };
  if (stretch.channels < lanes) {
    convolve_few_channels(stretch);
  } else if (stretch.group_width > 1 && is(3, 1)) {
    convolve_whole_vectors<FixedWindow<3, 1, true>>(stretch);
  } else if (stretch.group_width > 1) {
    convolve_whole_vectors<AnyWindow<true>>(stretch);
  } else if (is(3, 1)) {
    convolve_fixed<3, 1>(stretch);
  } else if (is(3, 2)) {
    convolve_fixed<3, 2>(stretch);
  } else if (is(5, 1)) {
    convolve_fixed<5, 1>(stretch);
  } else if (is(5, 2)) {
    convolve_fixed<5, 2>(stretch);
  } else if (is(7, 1)) {
    convolve_fixed<7, 1>(stretch);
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
