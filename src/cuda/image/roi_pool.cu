// RoiPool. A thread takes a few channels of one bin, and walks the bin's points.

#include "cuda/image/roi_pool_parameters.h"
#include "cuda/tiles/fault.cuh"
#include "cuda/tiles/lanes.cuh"
#include "cuda/tiles/numbers.cuh"

namespace tenon::cuda {

/// A product that is rounded before anything is added to it.
__device__ Number rounded_product(Number left, Number right) {
  return same<Number, float> ? __fmul_rn(left, right) : __dmul_rn(left, right);
}

/// A bin along one axis. Point i lies at start + i * step, and only those from `first` to `end` can
/// lie on the image.
struct Points {
  double start = 0;
  double step = 1;
  Index first = 0;
  Index end = 0;
  double count = 1;
  bool reaches_outside = true;
};

__device__ Points between_pixels(const RoiPoolArguments& a, Number from, Number to, Index bin,
                                 int axis) {
  const Number shift = a.half_pixel ? 0.5 : 0;
  const Number corner = rounded_product(from, a.scale) - shift;
  const Number whole = rounded_product(to, a.scale) - shift - corner;
  const double length =
      (a.half_pixel ? whole : max(whole, Number{1})) / Number(a.extents.sizes[axis + 1]);
  const double start = corner + __dmul_rn(bin, length);
  const double count = a.sampling_ratio > 0 ? a.sampling_ratio : ceil(length);
  const double size = a.sizes[axis];
  if (count < 1 || size == 0) {
    return {};
  }
  Points points{start, length / count, 0, static_cast<Index>(count), count};
  // A bin far larger than the image is walked only where the two meet.
  if (a.sampling_ratio == 0 && (start < -2 || start + length > size + 1)) {
    points.first = fmin(fmax((-2 - start) / points.step, 0.0), count);
    points.end = ceil(fmin(fmax((size + 1 - start) / points.step, 0.0), count));
  }
  points.reaches_outside = points.end - points.first < count;
  return points;
}

__device__ Points whole_pixels(const RoiPoolArguments& a, float from, float to, Index bin,
                               int axis) {
  const Index corner = llroundf(from * a.scale);
  const Index whole = llroundf(to * a.scale) - corner + 1;
  const float length = static_cast<float>(max(whole, Index{1})) / a.extents.sizes[axis + 1];
  const auto inside = [&](float offset) {
    return min(max(corner + static_cast<Index>(offset), Index{0}), a.sizes[axis]);
  };
  Points points;
  points.first = inside(bin * length);
  points.end = inside(ceilf((bin + 1) * length));
  points.reaches_outside = points.first >= points.end;
  return points;
}

/// The two pixels around a point.
struct Taps {
  Index pixels[2];
  Number weights[2];
  bool is_inside;

  __device__ Taps(const Points& points, Index number, Index size) {
    const double point = points.start + __dmul_rn(number + 0.5, points.step);
    const double x = fmin(fmax(point, 0.0), size - 1.0);
    is_inside = point >= -1 && point <= size;
    pixels[0] = x;
    pixels[1] = min(pixels[0] + 1, size - 1);
    weights[1] = x - pixels[0];
    weights[0] = 1 - (x - pixels[0]);
  }
};

template <int Count>
class Bin {
 public:
  /// `image` is at the thread's first channel.
  __device__ Bin(const RoiPoolArguments& a, const Element* image) : a_(a), image_(image) {
    for (Number& total : totals_) {
      total = a.is_maximum ? -infinity() : 0;
    }
  }

  __device__ Lanes<Element, Count> pool(const Points& rows, const Points& columns) {
    bool meets_zero = rows.reaches_outside || columns.reaches_outside;
    for (Index row = rows.first; row < rows.end; ++row) {
      const Taps down(rows, row, a_.sizes[0]);
      for (Index column = columns.first; column < columns.end; ++column) {
        if (a_.takes_pixels) {
          add(load(row, column), 1);
        } else if (const Taps across(columns, column, a_.sizes[1]);
                   down.is_inside && across.is_inside) {
          add_point(down, across);
        } else {
          meets_zero = true;
        }
      }
    }
    const Number share = a_.is_maximum ? 1 : 1 / (rows.count * columns.count);
    Lanes<Element, Count> results;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const bool has_floor = a_.is_maximum && meets_zero;
      results.at[i] =
          convert<Element>(has_floor ? op_maximum<Number>(totals_[i], 0) : totals_[i] * share);
    }
    return results;
  }

 private:
  __device__ Lanes<Element, Count> load(Index y, Index x) const {
    return load_lanes<Count>(image_ + (y * a_.sizes[1] + x) * a_.extents.sizes[3]);
  }

  __device__ void add_point(const Taps& down, const Taps& across) {
    Lanes<Element, Count> pixels[4];
#pragma unroll
    for (int tap = 0; tap < 4; ++tap) {
      pixels[tap] = load(down.pixels[tap / 2], across.pixels[tap % 2]);
    }
#pragma unroll
    for (int tap = 0; tap < 4; ++tap) {
      add(pixels[tap], down.weights[tap / 2] * across.weights[tap % 2]);
    }
  }

  __device__ void add(const Lanes<Element, Count>& pixel, Number weight) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const Number value = weight * widen(pixel.at[i]);
      totals_[i] = a_.is_maximum ? op_maximum(totals_[i], value) : totals_[i] + value;
    }
  }

  const RoiPoolArguments& a_;
  const Element* image_;
  Number totals_[Count];
};

/// False, with a report, if the region cannot be read.
__device__ bool is_sound(const RoiPoolArguments& a, Index region, const Number (&corners)[4]) {
  for (const Number corner : corners) {
    if (!(fabs(corner) * fmaxf(1, fabsf(a.scale)) <= a.largest_coordinate)) {
      report(a.fault, FaultKind::region_corner, region, a.largest_coordinate);
      return false;
    }
  }
  const Index image = a.image_numbers[region];
  if (image < 0 || image >= a.batch) {
    report(a.fault, FaultKind::region_image, image, a.batch);
  }
  return image >= 0 && image < a.batch;
}

extern "C" __global__ void pool_regions(const __grid_constant__ RoiPoolArguments a) {
  pdl_wait_then_launch();
  for_own_lanes<wide_lanes_of<Element>>(a.extents, [&](Index position, auto lanes) {
    const Index* sizes = a.extents.sizes;
    const Index bin = divided(a.extents, position, 3);
    const Index row = divided(a.extents, bin, 2);
    const Index region = divided(a.extents, row, 1);
    Number corners[4];
    for (int i = 0; i < 4; ++i) {
      corners[i] = read(a.corners, 4 * region + i);
    }
    if (!is_sound(a, region, corners)) {
      return;
    }
    const auto points = [&](int axis, Index number) {
      return a.takes_pixels ? whole_pixels(a, corners[1 - axis], corners[3 - axis], number, axis)
                            : between_pixels(a, corners[1 - axis], corners[3 - axis], number, axis);
    };
    const Index first_pixel = a.image_numbers[region] * a.sizes[0] * a.sizes[1];
    Bin<decltype(lanes)::value> own(
        a, static_cast<const Element*>(a.images) + (first_pixel - bin) * sizes[3] + position);
    store_lanes(static_cast<Element*>(a.output) + position,
                own.pool(points(0, row - region * sizes[1]), points(1, bin - row * sizes[2])));
  });
}

}  // namespace tenon::cuda
