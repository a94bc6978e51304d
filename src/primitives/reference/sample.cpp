// Sample. Coordinates and weights have the operands' own type, so that a point that lies between
// two pixels in that type does so on every device.

#include <cmath>
#include <limits>

#include "primitives/reference.h"
#include "primitives/reference/moving.h"

namespace tenon::reference {
namespace {

using Outside = Sample::Outside;

template <typename Real>
struct WeightedPixel {
  int64_t offset;
  Real weight;
};

template <typename Real>
Real in_pixels(Sample::Units units, Real x, Real size) {
  if (units == Sample::Units::between_centers) {
    return (x + 1) / 2 * (size - 1);
  }
  return units == Sample::Units::between_edges ? ((x + 1) * size - 1) / 2 : x;
}

/// Keys' cubic has a = -0.75.
template <typename Real>
Real weight_at(Interpolation interpolation, Real distance) {
  if (interpolation != Interpolation::cubic) {
    return interpolation == Interpolation::linear ? 1 - distance : 1;
  }
  return distance < 1 ? (distance * Real(1.25) - Real(2.25)) * distance * distance + 1
                      : ((distance * Real(-0.75) + Real(3.75)) * distance - 6) * distance + 3;
}

/// A whole number of any size, or NaN, as an index of an axis.
template <typename Real>
int64_t fold_inside(Outside outside, Real pixel, int64_t size) {
  const auto last = static_cast<Real>(size - 1);
  if (pixel >= 0 && pixel < last) {
    return static_cast<int64_t>(pixel);
  }
  if (outside >= Outside::mirror_at_edge && size > 1 && (pixel < 0 || pixel > last)) {
    const Real repeats = outside == Outside::mirror_at_edge ? 1 : 0;
    const Real period = 2 * (last + repeats);
    const Real phase = pixel - std::floor(pixel / period) * period;
    pixel = std::min(phase, period - phase - repeats);
  }
  return pixel > 0 ? std::min(static_cast<int64_t>(std::min(pixel, last)), size - 1) : 0;
}

/// std::rint(), which is a call on a processor without SSE4.
template <typename Real>
Real nearest_whole(Real x) {
  constexpr Real rounder = Real(1.5) / std::numeric_limits<Real>::epsilon();
  return std::abs(x) < rounder / 4 ? x + rounder - rounder : std::rint(x);
}

/// The pixels that one axis gives a point. Returns how many there are.
template <Interpolation Mode, typename Real>
[[gnu::always_inline]] inline int find_taps(const Sample& sample, Real x, int64_t size,
                                            int64_t stride,
                                            std::array<WeightedPixel<Real>, 4>& taps) {
  const auto end = static_cast<Real>(size);
  x = in_pixels(sample.units, x, end);
  if (sample.outside < Outside::mirror_at_edge) {
    // Far outside nothing changes any more, and an infinite coordinate would give no weights.
    x = std::clamp<Real>(x, -3, end + 2);
  }
  Real whole = nearest_whole(x);
  whole -= Mode != Interpolation::nearest && whole > x ? 1 : 0;
  constexpr int first = Mode == Interpolation::cubic ? -1 : 0;
  int count = 0;
  for (int step = first; step < first + (1 << static_cast<int>(Mode)); ++step) {
    const Real pixel = whole + static_cast<Real>(step);
    const Real weight = weight_at(Mode, std::abs(x - whole - static_cast<Real>(step)));
    if (weight != 0 && (sample.outside != Outside::zeros || (pixel >= 0 && pixel < end))) {
      taps[count++] = {fold_inside(sample.outside, pixel, size) * stride, weight};
    }
  }
  return count;
}

template <typename Real, Interpolation Mode>
class Sampler {
 public:
  Sampler(const Sample& sample, const Operation& operation, Addresses addresses)
      : sample_(sample),
        image_(operation.inputs[0]),
        points_(operation.inputs[1]),
        output_(operation.output()),
        addresses_(addresses),
        channels_{addresses.input<std::byte>(0), output_.shape[2], image_.stride(-1),
                  output_.strides[2]},
        axes_(points_.shape[2]) {}

  void run(int64_t first, int64_t end) {
    const int64_t points = output_.shape[1];
    while (first < end) {
      const int64_t batch = first / points;
      const int64_t last = std::min(end, (batch + 1) * points) - batch * points;
      for (int64_t point = first - batch * points; point < last; ++point) {
        if constexpr (Mode == Interpolation::linear) {
          point = axes_.size() == 2   ? sample_inner_points<2>(batch, point, last)
                  : axes_.size() == 3 ? sample_inner_points<3>(batch, point, last)
                                      : point;
        }
        if (point < last) {
          sample_point(batch, point);
        }
      }
      first = batch * points + last;
    }
  }

 private:
  struct Axis {
    std::array<WeightedPixel<Real>, 4> taps;
    int count;
  };

  struct Channels {
    const std::byte* image;
    int64_t count;
    int64_t stride;
    int64_t output_stride;

    [[gnu::always_inline]] void add_up(const auto& pixels, Real* __restrict results) const {
      const auto sum_at = [&](int64_t place) {
        Real sum = 0;
        for (const auto& [offset, weight] : pixels) {
          sum += weight * read_unaligned<Real>(image, offset + place);
        }
        return sum;
      };
      if (count < 8 || stride != 1 || output_stride != 1) {
#pragma GCC unroll 1
        for (int64_t channel = 0; channel < count; ++channel) {
          results[channel * output_stride] = sum_at(channel * stride);
        }
      } else if constexpr (requires {
                             std::tuple_size<std::remove_cvref_t<decltype(pixels)>>::value;
                           }) {
        for (int64_t channel = 0; channel < count; ++channel) {
          results[channel] = sum_at(channel);
        }
      } else {
        // The same sums, in the order that vectorises for any number of pixels.
        std::fill_n(results, count, 0);
        for (const auto [offset, weight] : pixels) {
          for (int64_t channel = 0; channel < count; ++channel) {
            results[channel] += weight * read_unaligned<Real>(image, offset + channel);
          }
        }
      }
    }
  };

  Real coordinate(int64_t place, int64_t axis) const {
    return read_unaligned<Real>(addresses_.input<std::byte>(1), place + axis * points_.strides[2]);
  }

  void sample_point(int64_t batch, int64_t point) {
    const int64_t place = batch * points_.strides[0] + point * points_.strides[1];
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      axes_[axis].count = find_taps<Mode>(sample_, coordinate(place, axis), image_.shape[axis + 1],
                                          image_.strides[axis + 1], axes_[axis].taps);
    }
    sum_pixels({batch * image_.strides[0], 1},
               addresses_.output<Real>() + batch * output_.strides[0] + point * output_.strides[1]);
  }

  /// The usual point lies strictly between the pixels of a cell, and gets the same sums with hardly
  /// a branch. Returns the first that does not.
  template <int Axes>
  [[gnu::noinline]] int64_t sample_inner_points(int64_t batch, int64_t point, int64_t end) {
    // Copies need not be read again after each store.
    std::array<Real, Axes> sizes;
    std::array<int64_t, Axes> strides;
    for (int axis = 0; axis < Axes; ++axis) {
      sizes[axis] = static_cast<Real>(image_.shape[axis + 1]);
      strides[axis] = image_.strides[axis + 1];
    }
    const Sample::Units units = sample_.units;
    const Channels channels = channels_;
    const std::array steps = {points_.strides[1], points_.strides[2], output_.strides[1]};
    const auto* coordinates = addresses_.input<std::byte>(1);
    const int64_t first_place = batch * points_.strides[0];
    const int64_t first_corner = batch * image_.strides[0];
    Real* results = addresses_.output<Real>() + batch * output_.strides[0];
    InterruptionPoll poll;
    for (; point < end; ++point) {
      std::array<WeightedPixel<Real>, 1 << Axes> pixels;
      pixels[0] = {first_corner, 1};
#pragma GCC unroll 3
      for (int axis = 0; axis < Axes; ++axis) {
        const int64_t place = first_place + point * steps[0] + axis * steps[1];
        const Real x = in_pixels(units, read_unaligned<Real>(coordinates, place), sizes[axis]);
        if (!(x > 0 && x < sizes[axis] - 1)) {
          return point;
        }
        const auto whole = static_cast<int64_t>(x);
        const Real distance = x - static_cast<Real>(whole);
        const Real far = weight_at(Mode, 1 - distance);
        if (far == 0) {
          return point;
        }
#pragma GCC unroll 4
        for (int index = (1 << axis) - 1; index >= 0; --index) {
          const auto [offset, weight] = pixels[index];
          pixels[2 * index] = {offset + whole * strides[axis], weight * weight_at(Mode, distance)};
          pixels[2 * index + 1] = {offset + (whole + 1) * strides[axis], weight * far};
        }
      }
      poll.count(8 * channels.count);
      channels.add_up(pixels, results + point * steps[2]);
    }
    return end;
  }

  /// Lists every pairing of the axes' taps.
  void sum_pixels(WeightedPixel<Real> start, Real* results) {
    if (axes_.size() == 2) {
      std::array<WeightedPixel<Real>, 16> pixels;
      size_t count = 0;
      for (const WeightedPixel<Real>& row : std::span(axes_[0].taps).first(axes_[0].count)) {
        for (const WeightedPixel<Real>& column : std::span(axes_[1].taps).first(axes_[1].count)) {
          pixels[count++] = {start.offset + row.offset + column.offset, row.weight * column.weight};
        }
      }
      return add_up({pixels.data(), count}, results);
    }
    size_t count = 1;
    for (const Axis& axis : axes_) {
      count *= axis.count;
    }
    pixels_.resize(std::max(pixels_.size(), count + 1));
    pixels_[0] = start;
    size_t listed = count > 0 ? 1 : 0;
    for (const Axis& axis : axes_) {
      // From the end, so that no pixel is overwritten before it is read.
      for (size_t index = listed; index-- > 0;) {
        const WeightedPixel<Real> outer = pixels_[index];
        for (int tap = 0; tap < axis.count; ++tap) {
          pixels_[index * axis.count + tap] = {outer.offset + axis.taps[tap].offset,
                                               outer.weight * axis.taps[tap].weight};
        }
      }
      listed *= axis.count;
    }
    add_up({pixels_.data(), count}, results);
  }

  void add_up(std::span<const WeightedPixel<Real>> pixels, Real* results) {
    poll_.count(1 + std::ssize(pixels) * channels_.count);
    channels_.add_up(pixels, results);
  }

  Sample sample_;
  const Layout& image_;
  const Layout& points_;
  const Layout& output_;
  Addresses addresses_;
  Channels channels_;
  std::vector<Axis> axes_;
  CountedVector<WeightedPixel<Real>> pixels_;
  InterruptionPoll poll_;
};

template <typename Real>
void sample_points(const Sample& sample, const Operation& operation, Addresses addresses,
                   int64_t first, int64_t end) {
  switch (sample.interpolation) {
    case Interpolation::nearest:
      return Sampler<Real, Interpolation::nearest>(sample, operation, addresses).run(first, end);
    case Interpolation::linear:
      return Sampler<Real, Interpolation::linear>(sample, operation, addresses).run(first, end);
    case Interpolation::cubic:
      return Sampler<Real, Interpolation::cubic>(sample, operation, addresses).run(first, end);
  }
}

}  // namespace

void run_part(const Sample& sample, const Operation& operation, Addresses addresses, int64_t begin,
              int64_t end) {
  // It takes the points that start in the range.
  const int64_t channels = operation.output().shape[2];
  (operation.output().type == ElementType::float32
       ? sample_points<float>
       : sample_points<double>)(sample, operation, addresses, ceil_div(begin, channels),
                                ceil_div(end, channels));
}

}  // namespace tenon::reference
