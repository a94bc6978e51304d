// Sample: a thread for a few channels of each point. It rounds as the reference kernel does
// wherever that decides which pixel is the nearest. The module defines AXES.

#include "cuda/image/sample_parameters.h"
#include "cuda/tiles/grid.cuh"
#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

constexpr int axes = AXES;

/// The pixels that one axis gives a point. Those of weight 0 are not read.
struct Taps {
  Index offsets[4];
  Number weights[4];
};

__device__ Number in_pixels(SampleUnits units, Number x, Number size) {
  if (units == SampleUnits::between_centers) {
    return (x + 1) / 2 * (size - 1);
  }
  const Number scaled = same<Number, float> ? __fmul_rn(x + 1, size) : __dmul_rn(x + 1, size);
  return units == SampleUnits::between_edges ? (scaled - 1) / 2 : x;
}

__device__ Number weight_at(SampleInterpolation interpolation, Number distance) {
  if (interpolation != SampleInterpolation::cubic) {
    return interpolation == SampleInterpolation::linear ? 1 - distance : 1;
  }
  return distance < 1 ? (distance * Number(1.25) - Number(2.25)) * distance * distance + 1
                      : ((distance * Number(-0.75) + Number(3.75)) * distance - 6) * distance + 3;
}

__device__ Index fold_inside(SampleOutside outside, Number pixel, Index size) {
  const Number last = size - 1;
  if (outside >= SampleOutside::mirror_at_edge && size > 1 && (pixel < 0 || pixel > last)) {
    const Number repeats = outside == SampleOutside::mirror_at_edge ? 1 : 0;
    const Number period = 2 * (last + repeats);
    const Number phase = pixel - floor(pixel / period) * period;
    pixel = fmin(phase, period - phase - repeats);
  }
  return pixel > 0 ? min(static_cast<Index>(fmin(pixel, last)), size - 1) : 0;
}

__device__ __forceinline__ Taps find_taps(const SampleArguments& a, Number x, int axis) {
  const Number end = a.sizes[axis];
  x = in_pixels(a.units, x, end);
  if (a.outside < SampleOutside::mirror_at_edge) {
    x = op_minimum<Number>(op_maximum<Number>(x, -3), end + 2);
  }
  const Number whole = a.interpolation == SampleInterpolation::nearest ? rint(x) : floor(x);
  const int first = a.interpolation == SampleInterpolation::cubic ? -1 : 0;
  Taps taps{};
#pragma unroll
  for (int tap = 0; tap < 4; ++tap) {
    const Number pixel = whole + (first + tap);
    const bool is_inside = a.outside != SampleOutside::zeros || (pixel >= 0 && pixel < end);
    if (tap < 1 << static_cast<int>(a.interpolation) && is_inside) {
      taps.offsets[tap] = fold_inside(a.outside, pixel, a.sizes[axis]) * a.pixel_strides[axis];
      taps.weights[tap] = weight_at(a.interpolation, fabs(x - whole - (first + tap)));
    }
  }
  return taps;
}

template <int Axis>
__device__ __forceinline__ void add_pixels(const SampleArguments& a, const Taps (&taps)[axes],
                                           Index offset, Number weight, Number& sum) {
  if constexpr (Axis == axes) {
    sum += weight * read(a.image.data, offset);
  } else {
#pragma unroll
    for (int tap = 0; tap < 4; ++tap) {
      if (taps[Axis].weights[tap] != 0) {
        add_pixels<Axis + 1>(a, taps, offset + taps[Axis].offsets[tap],
                             weight * taps[Axis].weights[tap], sum);
      }
    }
  }
}

extern "C" __global__ void sample(const __grid_constant__ SampleArguments a) {
  pdl_wait_then_launch();
  for (Index i = thread_index(); i < a.extents.count; i += thread_count()) {
    const Index point = offset_at(a.extents, a.points, i);
    Taps taps[axes];
#pragma unroll
    for (int axis = 0; axis < axes; ++axis) {
      taps[axis] = find_taps(a, read(a.points.data, point + axis * a.coordinate_stride), axis);
    }
    const Index image = offset_at(a.extents, a.image, i);
    const Index output = offset_at(a.extents, a.output, i);
#pragma unroll 4
    for (int part = 0; part < a.parts; ++part) {
      Number sum = 0;
      add_pixels<0>(a, taps, image + part * a.image_part_stride, 1, sum);
      write(a.output.data, output + part * a.output_part_stride, sum);
    }
  }
}

}  // namespace tenon::cuda
