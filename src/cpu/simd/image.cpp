// Kernels for channels-last images. A vector holds neighbouring channels of one pixel, so the
// Winograd transforms are their scalar formulas, applied along rows and then along columns. A last
// vector that would be partial overlaps the one before instead.

#include <cmath>

#include "cpu/conv/winograd_points.h"
#include "cpu/simd/kernels.h"
#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/image.cpp"
#include <hwy/foreach_target.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenon::cpu::HWY_NAMESPACE {
namespace {

constexpr float near2 = winograd_near * winograd_near;
constexpr float far2 = winograd_far * winograd_far;

HWY_INLINE Vector plus_times(Vector base, float factor, Vector x) {
  return hn::MulAdd(splat(factor), x, base);
}

HWY_INLINE void transform_input(const Vector (&in)[4], Vector (&out)[4]) {
  out[0] = in[2] - in[0];
  out[1] = in[2] + in[1];
  out[2] = in[2] - in[1];
  out[3] = in[3] - in[1];
}

HWY_INLINE void transform_input(const Vector (&in)[6], Vector (&out)[6]) {
  const Vector near_even = plus_times(in[4], -far2, in[2]);
  const Vector near_odd = plus_times(in[3], -far2, in[1]);
  const Vector far_even = plus_times(in[4], -near2, in[2]);
  const Vector far_odd = plus_times(in[3], -near2, in[1]);
  out[0] = plus_times(plus_times(in[4], -(near2 + far2), in[2]), near2 * far2, in[0]);
  out[1] = plus_times(near_even, winograd_near, near_odd);
  out[2] = plus_times(near_even, -winograd_near, near_odd);
  out[3] = plus_times(far_even, winograd_far, far_odd);
  out[4] = plus_times(far_even, -winograd_far, far_odd);
  out[5] = plus_times(plus_times(in[5], -(near2 + far2), in[3]), near2 * far2, in[1]);
}

HWY_INLINE void transform_output(const Vector (&in)[4], Vector (&out)[2]) {
  out[0] = in[0] + in[1] + in[2];
  out[1] = in[1] - in[2] + in[3];
}

HWY_INLINE void transform_output(const Vector (&in)[6], Vector (&out)[4]) {
  const Vector near_sum = in[1] + in[2];
  const Vector near_difference = in[1] - in[2];
  const Vector far_sum = in[3] + in[4];
  const Vector far_difference = in[3] - in[4];
  out[0] = in[0] + near_sum + far_sum;
  out[1] = plus_times(near_difference * splat(winograd_near), winograd_far, far_difference);
  out[2] = plus_times(near_sum * splat(near2), far2, far_sum);
  out[3] = plus_times(plus_times(in[5], near2 * winograd_near, near_difference),
                      far2 * winograd_far, far_difference);
}

template <int Size>
HWY_INLINE void transform_input_tile(const WinogradInput& tile) {
  constexpr int side = Size + 2;
  const int64_t channels = tile.channels;
  for (int64_t next = 0; next < channels; next += lanes) {
    const int64_t channel = std::min(next, channels - lanes);
    Vector columns[side][side];
    Vector line[side];
    Vector result[side];
    for (int y = 0; y < side; ++y) {
#pragma GCC unroll 6
      for (int x = 0; x < side; ++x) {
        line[x] = load(tile.pixels[y * side + x] + channel);
      }
      transform_input(line, result);
#pragma GCC unroll 6
      for (int x = 0; x < side; ++x) {
        columns[x][y] = result[x];
      }
    }
    for (int x = 0; x < side; ++x) {
      transform_input(columns[x], result);
#pragma GCC unroll 6
      for (int y = 0; y < side; ++y) {
        store(result[y], tile.transformed + (y * side + x) * channels + channel);
      }
    }
  }
}

HWY_INLINE void store_pixel(const WinogradOutput& tile, int pixel, int64_t channel, Vector sum) {
  if (const int64_t offset = tile.pixels[pixel] * tile.pixel_stride; offset >= 0) {
    sum = tile.residual == nullptr ? sum : sum + load(tile.residual + offset + channel);
    store(clamp(sum, splat(tile.low), splat(tile.high)), tile.output + offset + channel);
  }
}

template <int Size>
HWY_INLINE void transform_output_tile(const WinogradOutput tile) {
  constexpr int side = Size + 2;
  for (int64_t next = 0; next < tile.channels; next += lanes) {
    const int64_t channel = std::min(next, tile.channels - lanes);
    Vector columns[Size][side];
    Vector line[side];
    Vector result[Size];
    for (int y = 0; y < side; ++y) {
#pragma GCC unroll 6
      for (int x = 0; x < side; ++x) {
        line[x] = load(tile.transformed + (y * side + x) * tile.channels + channel);
      }
      transform_output(line, result);
#pragma GCC unroll 4
      for (int x = 0; x < Size; ++x) {
        columns[x][y] = result[x];
      }
    }
    const Vector bias = tile.bias == nullptr ? splat(0) : load(tile.bias + channel);
    for (int x = 0; x < Size; ++x) {
      transform_output(columns[x], result);
#pragma GCC unroll 4
      for (int y = 0; y < Size; ++y) {
        store_pixel(tile, y * Size + x, channel, result[y] + bias);
      }
    }
  }
}

/// A position's value is the pixels times the coefficients of the polynomial that is 0 at all the
/// other points. Opposite points share its even and its odd part.
HWY_INLINE void transform_input_line(const WinogradInput tile) {
  constexpr auto square = [](int pair) {
    return winograd_line_points[pair % 3] * winograd_line_points[pair % 3];
  };
  // (u - 1)(u - 4)(u - 1/4) is u^3 - 1 + middle * (u - u^2).
  constexpr float middle = square(0) + square(1) + square(2);
  for (int64_t next = 0; next < tile.channels; next += lanes) {
    const int64_t channel = std::min(next, tile.channels - lanes);
    Vector in[8];
#pragma GCC unroll 8
    for (int x = 0; x < 8; ++x) {
      in[x] = load(tile.pixels[x] + channel);
    }
    float* out = tile.transformed + channel;
    store(plus_times(in[6] - in[0], middle, in[2] - in[4]), out);
    store(plus_times(in[7] - in[1], middle, in[3] - in[5]), out + 7 * tile.channels);
#pragma GCC unroll 3
    for (int pair = 0; pair < 3; ++pair) {
      const float sum = square(pair + 1) + square(pair + 2);
      const float product = square(pair + 1) * square(pair + 2);
      const Vector even = plus_times(plus_times(in[6], -sum, in[4]), product, in[2]);
      const Vector odd = plus_times(plus_times(in[5], -sum, in[3]), product, in[1]);
      store(plus_times(even, winograd_line_points[pair], odd),
            out + (2 * pair + 1) * tile.channels);
      store(plus_times(even, -winograd_line_points[pair], odd),
            out + (2 * pair + 2) * tile.channels);
    }
  }
}

/// Output x is the sum of each position's value times its point to the power of x.
HWY_INLINE void transform_output_line(const WinogradOutput tile) {
  for (int64_t next = 0; next < tile.channels; next += lanes) {
    const int64_t channel = std::min(next, tile.channels - lanes);
    const float* in = tile.transformed + channel;
    Vector out[4];
#pragma GCC unroll 4
    for (Vector& sum : out) {
      sum = tile.bias == nullptr ? splat(0) : load(tile.bias + channel);
    }
    out[0] += load(in);
    out[3] += load(in + 7 * tile.channels);
#pragma GCC unroll 3
    for (int pair = 0; pair < 3; ++pair) {
      const Vector positive = load(in + (2 * pair + 1) * tile.channels);
      const Vector negative = load(in + (2 * pair + 2) * tile.channels);
      float power = 1;
#pragma GCC unroll 4
      for (int x = 0; x < 4; ++x) {
        out[x] = plus_times(out[x], power, x % 2 == 0 ? positive + negative : positive - negative);
        power *= winograd_line_points[pair];
      }
    }
#pragma GCC unroll 4
    for (int x = 0; x < 4; ++x) {
      store_pixel(tile, x, channel, out[x]);
    }
  }
}

void winograd_input(int64_t positions, const WinogradInput& tile) {
  if (positions == 8) {
    return transform_input_line(tile);
  }
  return positions == 16 ? transform_input_tile<2>(tile) : transform_input_tile<4>(tile);
}

void winograd_output(int64_t positions, const WinogradOutput& tile) {
  if (positions == 8) {
    return transform_output_line(tile);
  }
  return positions == 16 ? transform_output_tile<2>(tile) : transform_output_tile<4>(tile);
}

/// Some of a tile's pixels, or of its windows, along one axis.
struct Stretch {
  int64_t begin;
  int64_t end;
};

/// The same along all three.
struct Box {
  Stretch deep;
  Stretch down;
  Stretch across;
};

/// For each vector of channels, folds the magnitudes of some pixels with add(total, magnitudes,
/// scales), and passes the result to finish(total, scales, start, count).
HWY_INLINE void fold_pixels(const TileWindows& tile, const Box& box, auto add, auto finish) {
  const Stretch deep = box.deep;
  const Stretch down = box.down;
  const Stretch across = box.across;
  for (int64_t z = deep.begin; z < deep.end; ++z) {
    const float* corner = tile.first + (z - tile.deep.begin) * tile.deep.stride +
                          (down.begin - tile.down.begin) * tile.down.stride +
                          (across.begin - tile.across.begin) * tile.across.stride;
    for_each_vector(tile.channels, [&](int64_t start, int64_t count) HWY_ATTR {
      const Vector scales = load(tile.peak_scales + start, count);
      Vector total = splat(0);
      const float* line = corner + start;
      for (int64_t y = down.begin; y < down.end; ++y, line += tile.down.stride) {
        const float* pixel = line;
#pragma GCC unroll 4
        for (int64_t x = across.begin; x < across.end; ++x, pixel += tile.across.stride) {
          total = add(total, hn::Abs(load(pixel, count)), scales);
        }
      }
      finish(total, scales, start, count);
    });
  }
}

/// As integers, magnitudes keep their order and NaN is the largest.
HWY_INLINE Vector larger_magnitude(Vector first, Vector second) {
  const hn::RebindToSigned<Tag> bits;
  return hn::BitCast(Tag(), hn::Max(hn::BitCast(bits, first), hn::BitCast(bits, second)));
}

HWY_INLINE float peak_of(const TileWindows& tile) {
  Vector peak = splat(0);
  fold_pixels(
      tile,
      {{tile.deep.begin, tile.deep.end},
       {tile.down.begin, tile.down.end},
       {tile.across.begin, tile.across.end}},
      [](Vector most, Vector size, Vector) HWY_ATTR { return larger_magnitude(most, size); },
      [&](Vector most, Vector scales, int64_t, int64_t)
          HWY_ATTR { peak = larger_magnitude(peak, most * scales); });
  const hn::RebindToSigned<Tag> bits;
  return hn::GetLane(hn::BitCast(Tag(), hn::MaxOfLanes(bits, hn::BitCast(bits, peak))));
}

/// Whether the pixels that some windows all hold have enough mass by themselves.
HWY_INLINE bool share_enough(const TileWindows& tile, const Box& box, float cap) {
  const auto shared = [](const TileWindows::Axis& axis, Stretch windows) {
    return Stretch{std::max(windows.end - 1, axis.begin),
                   std::min(windows.begin + axis.taps, axis.end)};
  };
  Vector mass = splat(0);
  fold_pixels(
      tile,
      {shared(tile.deep, box.deep), shared(tile.down, box.down), shared(tile.across, box.across)},
      [&](Vector sum, Vector size, Vector scales)
          HWY_ATTR { return sum + hn::Min(size * scales, splat(cap)); },
      [&](Vector sum, Vector, int64_t start, int64_t count)
          HWY_ATTR { mass = hn::MulAdd(sum, load(tile.mass_weights + start, count), mass); });
  return sum_of_lanes(mass) >= tile.least_spread * cap;
}

/// The box is one window deep.
HWY_NOINLINE bool each_has_enough(const TileWindows& tile, Box box, float cap) {
  for (int64_t y = box.down.begin; y < box.down.end; ++y) {
    for (int64_t x = box.across.begin; x < box.across.end; ++x) {
      if (!share_enough(tile, {box.deep, {y, y + 1}, {x, x + 1}}, cap)) {
        return false;
      }
    }
  }
  return true;
}

/// Neighbouring windows overlap, and as a rule the overlap decides for them all.
HWY_FLATTEN bool tile_qualifies(const TileWindows& tile) {
  const float peak = peak_of(tile);
  if (std::isnan(peak) || peak < tile.least_peak || peak > tile.most_peak) {
    return peak == 0;
  }
  const float cap = peak * TileWindows::cap_over_peak;
  const int64_t together = tile.across.taps > 3 ? 4 : 2;
  for (int64_t z = 0; z < tile.deep.windows; ++z) {
    for (int64_t y = 0; y < tile.down.windows; y += together) {
      for (int64_t x = 0; x < tile.across.windows; x += together) {
        const Box box{{z, z + 1},
                      {y, std::min(y + together, tile.down.windows)},
                      {x, std::min(x + together, tile.across.windows)}};
        if (!share_enough(tile, box, cap) && !each_has_enough(tile, box, cap)) {
          return false;
        }
      }
    }
  }
  return true;
}

/// Rows of a few elements are too short for vectors.
HWY_INLINE void interpolate_elements(const InterpolateRows interpolate) {
  for (int64_t row = 0; row < interpolate.rows; ++row) {
    for (int64_t i = 0; i < interpolate.inner; ++i) {
      float sum = 0;
      for (int64_t tap = row; tap < interpolate.taps * interpolate.indices.stride;
           tap += interpolate.indices.stride) {
        const float weight = interpolate.weights[tap];
        const float x = interpolate.data[interpolate.indices.data[tap] * interpolate.inner + i];
        // Rounded as a vector's lanes are.
        sum = weight == 0 ? sum : HWY_NATIVE_FMA ? std::fma(weight, x, sum) : weight * x + sum;
      }
      interpolate.output[row * interpolate.inner + i] = sum;
    }
  }
}

HWY_FLATTEN void interpolate_rows(const InterpolateRows& given) {
  const InterpolateRows interpolate = given;
  if (interpolate.inner < 3) {
    return interpolate_elements(interpolate);
  }
  for (int64_t row = 0; row < interpolate.rows; ++row) {
    for_each_vector(interpolate.inner, [&](int64_t start, int64_t count) HWY_ATTR {
      Vector sum = splat(0);
      for (int64_t tap = row; tap < interpolate.taps * interpolate.indices.stride;
           tap += interpolate.indices.stride) {
        if (const float weight = interpolate.weights[tap]; weight != 0) {
          sum = plus_times(
              sum, weight,
              load(interpolate.data + interpolate.indices.data[tap] * interpolate.inner + start,
                   count));
        }
      }
      store(sum, interpolate.output + row * interpolate.inner + start, count);
    });
  }
}

ImageKernels table() {
  return {winograd_input, winograd_output, tile_qualifies, interpolate_rows};
}

}  // namespace
}  // namespace tenon::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
tenon::cpu::ImageKernels tenon::cpu::image_kernels(Isa isa) {
  return TENON_FOR_ISA(isa, table)();
}
#endif
