#include "ops/image/resize_taps.h"

#include <cmath>

namespace tenon::image {
namespace {

using Mapping = ResizeMethod::Mapping;
using Nearest = ResizeMethod::Nearest;

double source_coordinate(Mapping mapping, const ResizedAxis& axis, int64_t position) {
  const auto x = static_cast<double>(position);
  const auto input = static_cast<double>(axis.input);
  const auto output = static_cast<double>(axis.output);
  const auto [up, down] = axis.scale;
  switch (mapping) {
    case Mapping::half_pixel_symmetric:
      return ((2 * x + 1 - output) * down + (input - 1) * up) / (2 * up);
    case Mapping::align_corners:
      return axis.output > 1 ? x * (input - 1) / (output - 1) : 0;
    case Mapping::asymmetric:
      return x * down / up;
    case Mapping::tf_half_pixel_for_nn:
      return (2 * x + 1) * down / (2 * up);
    case Mapping::tf_crop_and_resize:
      return axis.output > 1
                 ? (axis.start * (output - 1 - x) + axis.end * x) * (input - 1) / (output - 1)
                 : (axis.start + axis.end) * (input - 1) / 2;
    default:
      const bool is_lone = mapping == Mapping::pytorch_half_pixel && axis.output == 1;
      return is_lone ? 0 : ((2 * x + 1) * down - up) / (2 * up);
  }
}

double nearest_pixel(Nearest nearest, const ResizedAxis& axis, double x) {
  switch (nearest) {
    case Nearest::prefer_floor:
      return std::ceil(x - 0.5);
    case Nearest::prefer_ceil:
      return std::floor(x + 0.5);
    case Nearest::floor:
      return std::floor(x);
    case Nearest::ceil:
      return std::ceil(x);
    default:
      return axis.scale.value() < 1 ? std::ceil(x) : std::floor(x);
  }
}

double filter_weight(const ResizeMethod& method, double distance) {
  if (method.interpolation == Interpolation::linear) {
    return std::max(1 - distance, 0.0);
  }
  const double a = method.cubic_coefficient;
  if (distance < 1) {
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  }
  return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

/// Fills in the taps of one output position. `squeeze` is below 1 where the filter is widened.
void place_filter(const ResizeMethod& method, const ResizedAxis& axis, double squeeze, double x,
                  int64_t position, ResizeTaps& taps) {
  const int64_t first = static_cast<int64_t>(std::floor(x)) + 1 - taps.count / 2;
  double total = 0;
  for (int64_t tap = 0; tap < taps.count; ++tap) {
    const int64_t pixel = first + tap;
    const int64_t inside = std::clamp<int64_t>(pixel, 0, axis.input - 1);
    const double distance = std::abs(static_cast<double>(pixel) - x) * squeeze;
    const double weight =
        method.excludes_outside && pixel != inside ? 0 : filter_weight(method, distance);
    taps.indices[tap * axis.output + position] = inside;
    taps.weights[tap * axis.output + position] = weight;
    total += weight;
  }
  for (int64_t tap = 0; total != 0 && tap < taps.count; ++tap) {
    taps.weights[tap * axis.output + position] /= total;
  }
}

}  // namespace

ResizeTaps resize_taps(const ResizeMethod& method, const ResizedAxis& axis) {
  const bool is_nearest = method.interpolation == Interpolation::nearest;
  const double squeeze = method.antialias ? std::min(axis.scale.value(), 1.0) : 1;
  const double reach = (method.interpolation == Interpolation::cubic ? 2 : 1) / squeeze;
  ResizeTaps taps;
  taps.count = is_nearest ? 1 : 2 * static_cast<int64_t>(std::ceil(reach));
  taps.indices.resize(checked_multiply(taps.count, axis.output));
  taps.weights.resize(taps.indices.size());
  taps.extrapolated.resize(axis.output);
  const auto last = static_cast<double>(axis.input - 1);
  InterruptionPoll poll;
  for (int64_t position = 0; position < axis.output; ++position) {
    poll.count(taps.count);
    const double x = source_coordinate(method.mapping, axis, position);
    const bool is_inside = x >= 0 && x <= last;
    if (method.mapping == Mapping::tf_crop_and_resize && !is_inside) {
      taps.extrapolated[position] = 1;
    } else if (is_nearest) {
      taps.indices[position] =
          static_cast<int64_t>(std::clamp(nearest_pixel(method.nearest, axis, x), 0.0, last));
    } else {
      place_filter(method, axis, squeeze, x, position, taps);
    }
  }
  return taps;
}

ResizeTaps reversed(const ResizeTaps& taps, int64_t input_size) {
  const int64_t outputs = std::ssize(taps.extrapolated);
  // A single tap would stand for a weight of 1.
  ResizeTaps result{2, CountedVector<int64_t>(2 * input_size),
                    CountedVector<double>(2 * input_size), CountedVector<int64_t>(input_size)};
  CountedVector<int64_t> readers(input_size);
  InterruptionPoll poll;
  for (int64_t tap = 0; tap < taps.count * outputs; ++tap) {
    poll.count();
    const double weight = taps.count == 1 ? 1 : taps.weights[tap];
    if (weight == 0 || taps.extrapolated[tap % outputs] != 0) {
      continue;
    }
    const int64_t input = taps.indices[tap];
    const int64_t place = readers[input]++ * input_size + input;
    result.count = std::max(result.count, readers[input]);
    result.indices.resize(result.count * input_size);
    result.weights.resize(result.count * input_size);
    result.indices[place] = tap % outputs;
    result.weights[place] = weight;
  }
  return result;
}

}  // namespace tenon::image
