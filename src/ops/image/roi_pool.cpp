// RoiAlign and MaxRoiPool. How much each reads depends on its boxes, so they run on the host.

#include <cmath>

#include "base/threads/interruption.h"
#include "base/threads/thread_pool.h"
#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/framework/expectations.h"
#include "ops/image/image_views.h"

namespace tenon {
namespace {

/// One row or column of the image that a bin reads.
struct Tap {
  int64_t index;
  double weight;
};

/// What one bin of a region covers along one axis.
struct Bin {
  CountedVector<Tap> taps;
  /// How many points it is sampled at, and whether any of them lies outside the image.
  double samples = 1;
  bool reaches_outside = false;
};

struct Region {
  int64_t image;
  CountedVector<Bin> rows;
  CountedVector<Bin> columns;
};

/// One bin's pixels within a plane, and what its result starts from.
struct Patch {
  std::span<const Tap> taps;
  double start = 0;
};

int64_t count_taps(const CountedVector<Bin>& bins) {
  int64_t count = 0;
  for (const Bin& bin : bins) {
    count += std::ssize(bin.taps);
  }
  return count;
}

/// Its taps go to the end of `taps`, which must have the room.
Patch patch_of(const Bin& row, const Bin& column, int64_t width, bool is_maximum,
               CountedVector<Tap>& taps) {
  const bool meets_zero = row.reaches_outside || column.reaches_outside;
  const double share = is_maximum ? 1 : 1 / (row.samples * column.samples);
  const size_t first = taps.size();
  for (const Tap& y : row.taps) {
    for (const Tap& x : column.taps) {
      taps.push_back({y.index * width + x.index, y.weight * x.weight * share});
    }
  }
  return {std::span(taps).subspan(first),
          is_maximum && !meets_zero ? -std::numeric_limits<double>::infinity() : 0};
}

template <typename Number>
double pool_patch(const Number* plane, const Patch& patch, bool is_maximum) {
  double result = patch.start;
  if (!is_maximum) {
    for (const Tap& tap : patch.taps) {
      result += tap.weight * plane[tap.index];
    }
    return result;
  }
  for (const Tap& tap : patch.taps) {
    const double value = tap.weight * plane[tap.index];
    result = value > result || std::isnan(value) ? value : result;
  }
  return result;
}

template <typename Number>
CountedVector<double> pool_region(const Tensor& image, const Region& region, bool is_maximum) {
  const Shape& shape = image.shape();
  const int64_t tap_count = checked_multiply(count_taps(region.rows), count_taps(region.columns));
  CountedVector<Tap> taps;
  taps.reserve(tap_count);
  CountedVector<Patch> patches;
  InterruptionPoll poll;
  for (const Bin& row : region.rows) {
    for (const Bin& column : region.columns) {
      patches.push_back(patch_of(row, column, shape[3], is_maximum, taps));
      poll.count(1 + std::ssize(patches.back().taps));
    }
  }
  CountedVector<double> results(shape[1] * patches.size());
  double* result = results.data();
  for (int64_t channel = 0; channel < shape[1]; ++channel) {
    const Number* plane =
        image.values<Number>().data() + (region.image * shape[1] + channel) * shape[2] * shape[3];
    for (const Patch& patch : patches) {
      poll.count(1 + std::ssize(patch.taps));
      *result++ = pool_patch(plane, patch, is_maximum);
    }
  }
  return results;
}

void pool_regions(Computation& computation, bool is_maximum, FunctionRef<Region(int64_t)> locate) {
  Tensor image = computation.tensor(0);
  if (is_half(image.type())) {
    image = make_tensor(ElementType::float32, image.shape(), counted_elements_of<double>(image));
  }
  Tensor output(computation.output_type(), computation.output_shape());
  const int64_t count = output.size() == 0 ? 0 : output.shape()[0];
  parallel_for(computation.threads, count, [&](int64_t index, int) {
    const Region region = locate(index);
    if (region.image < 0 || region.image >= image.shape()[0]) {
      reject("region {} lies in image {} of a batch of {}", index, region.image, image.shape()[0]);
    }
    const CountedVector<double> results = image.type() == ElementType::float32
                                              ? pool_region<float>(image, region, is_maximum)
                                              : pool_region<double>(image, region, is_maximum);
    const int64_t size = std::ssize(results);
    store_elements(output.type(), output.data(), {index * size, size}, results.data());
  });
  computation.results = {output};
}

/// The regions' numbers, which are small enough for whole ones to be exact in a float64.
CountedVector<double> read_regions(const Computation& computation) {
  CountedVector<double> numbers = counted_elements_of<double>(computation.tensor(1));
  const double scale = std::max(1.0F, std::abs(computation.attributes().real("spatial_scale", 1)));
  for (const double number : numbers) {
    if (std::isnan(number) || std::abs(number) * scale > 1e12) {
      reject("a region has the coordinate {}", number);
    }
  }
  return numbers;
}

void set_regions_shape(Inference& inference, int64_t numbers, const Integers& bins) {
  if (inference.rank(0) != 4 || inference.rank(1) != 2 ||
      known_to_differ(inference.shape(1)[1], numbers)) {
    reject("it needs an image of 4 axes and regions of [count, {}], and got {} and {}", numbers,
           inference.input(0).description(), inference.input(1).description());
  }
  if (bins.size() != 2 || bins[0] < 1 || bins[1] < 1) {
    reject("the pooled size is {}; it must be a positive height and width", to_string(bins));
  }
  if (!std::isfinite(inference.attributes.real("spatial_scale", 1))) {
    reject("spatial_scale must be finite");
  }
  inference.set_shape({inference.shape(1)[0], inference.shape(0)[1], bins[0], bins[1]});
}

ElementType regions_type(const Inference& inference) {
  require_one_type(inference.input(0).type, inference.input(1).type);
  return inference.input(0).type;
}

struct Alignment {
  bool is_maximum;
  bool half_pixel;
  int64_t sampling_ratio;
};

Alignment alignment_of(const Attributes& attributes) {
  constexpr int64_t max_ratio = 256;
  const int64_t ratio = attributes.integer("sampling_ratio", 0);
  if (ratio > max_ratio) {
    reject("sampling_ratio is {}; it may be at most {}", ratio, max_ratio);
  }
  return {image::choice_of(attributes, "mode", {"avg", "max"}) == 1,
          image::choice_of(attributes, "coordinate_transformation_mode",
                           {"half_pixel", "output_half_pixel"}) == 0,
          ratio};
}

/// A mean needs each pixel once, with the sum of its weights.
void add_tap(const Alignment& alignment, Bin& bin, Tap tap) {
  for (size_t back = 1; !alignment.is_maximum && back <= std::min<size_t>(bin.taps.size(), 2);
       ++back) {
    if (Tap& known = bin.taps[bin.taps.size() - back]; known.index == tap.index) {
      known.weight += tap.weight;
      return;
    }
  }
  bin.taps.push_back(tap);
}

Bin aligned_bin(const Alignment& alignment, double start, double length, int64_t size) {
  const bool adapts = alignment.sampling_ratio <= 0;
  const double samples = adapts ? std::ceil(length) : static_cast<double>(alignment.sampling_ratio);
  if (samples < 1 || size == 0) {
    return {.taps = {}, .reaches_outside = true};
  }
  // A bin far larger than the image is walked only where the two meet.
  const double step = length / samples;
  const auto end = static_cast<double>(size);
  const auto sample_at = [&](double x) { return std::clamp((x - start) / step, 0.0, samples); };
  const auto first = static_cast<int64_t>(adapts ? sample_at(-2) : 0);
  const auto last = static_cast<int64_t>(adapts ? std::ceil(sample_at(end + 1)) : samples);
  Bin bin{{}, samples, static_cast<double>(last - first) < samples};
  for (int64_t sample = first; sample < last; ++sample) {
    const double point = start + (static_cast<double>(sample) + 0.5) * step;
    if (point < -1 || point > end) {
      bin.reaches_outside = true;
      continue;
    }
    const double x = std::clamp(point, 0.0, end - 1);
    const auto low = static_cast<int64_t>(x);
    const double fraction = x - static_cast<double>(low);
    add_tap(alignment, bin, {low, 1 - fraction});
    add_tap(alignment, bin, {std::min(low + 1, size - 1), fraction});
  }
  return bin;
}

void roi_align_shape(Inference& inference) {
  const Attributes& attributes = inference.attributes;
  alignment_of(attributes);
  set_regions_shape(
      inference, 4,
      {attributes.integer("output_height", 1), attributes.integer("output_width", 1)});
  if (!is_integer(inference.input(2).type)) {
    reject("its batch indices must be integers, and are {}", inference.input(2).description());
  }
  expect_shape(inference, 2, "batch indices", {inference.shape(1)[0]});
}

void compute_roi_align(Computation& computation) {
  const Alignment alignment = alignment_of(computation.attributes());
  const double scale = computation.attributes().real("spatial_scale", 1);
  const CountedVector<double> boxes = read_regions(computation);
  const CountedVector<int64_t> images = counted_elements_of<int64_t>(computation.tensor(2));
  const Shape shape = computation.output_shape();
  // In the image's own precision, so that a side of a whole number of bins stays one.
  const bool is_wide = computation.output_type() == ElementType::float64;
  const auto rounded = [&](double x) { return is_wide ? x : double{static_cast<float>(x)}; };
  const auto bins_along = [&](size_t axis, double from, double to) {
    const double shift = alignment.half_pixel ? 0.5 : 0;
    const double start = rounded(rounded(from * scale) - shift);
    const double side = rounded(rounded(rounded(to * scale) - shift) - start);
    const double length = rounded((alignment.half_pixel ? side : std::max(side, 1.0)) /
                                  static_cast<double>(shape[axis]));
    CountedVector<Bin> bins(shape[axis]);
    InterruptionPoll poll;
    for (int64_t bin = 0; bin < shape[axis]; ++bin) {
      poll.count(bin == 0 ? 1 : 1 + std::ssize(bins[bin - 1].taps));
      bins[bin] = aligned_bin(alignment, start + static_cast<double>(bin) * length, length,
                              computation.tensor(0).shape()[axis]);
    }
    return bins;
  };
  pool_regions(computation, alignment.is_maximum, [&](int64_t index) {
    const double* box = &boxes[4 * index];
    return Region{images[index], bins_along(2, box[1], box[3]), bins_along(3, box[0], box[2])};
  });
}

/// Before opset 16 there was no shift by half a pixel.
void import_roi_align(Import& node) {
  if (node.opset < 16 && !node.attributes.has("coordinate_transformation_mode")) {
    node.attributes.set("coordinate_transformation_mode", std::string("output_half_pixel"));
  }
}

void max_roi_pool_shape(Inference& inference) {
  set_regions_shape(inference, 5, inference.attributes.required<Integers>("pooled_shape"));
}

/// The bins' edges are worked out in float32, as in the frameworks that train such models.
void compute_max_roi_pool(Computation& computation) {
  const float scale = computation.attributes().real("spatial_scale", 1);
  const CountedVector<double> boxes = read_regions(computation);
  const Shape shape = computation.output_shape();
  const auto bins_along = [&](size_t axis, double from, double to) {
    const int64_t start = std::llround(static_cast<float>(from) * scale);
    const int64_t side = std::llround(static_cast<float>(to) * scale) - start + 1;
    const float length =
        static_cast<float>(std::max<int64_t>(side, 1)) / static_cast<float>(shape[axis]);
    const auto inside = [&](float offset) {
      return std::clamp<int64_t>(start + static_cast<int64_t>(offset), 0,
                                 computation.tensor(0).shape()[axis]);
    };
    CountedVector<Bin> bins(shape[axis]);
    InterruptionPoll poll;
    for (int64_t bin = 0; bin < shape[axis]; ++bin) {
      poll.count(bin == 0 ? 1 : 1 + std::ssize(bins[bin - 1].taps));
      const int64_t end = inside(std::ceil(static_cast<float>(bin + 1) * length));
      for (int64_t index = inside(static_cast<float>(bin) * length); index < end; ++index) {
        bins[bin].taps.push_back({index, 1});
      }
      bins[bin].reaches_outside = bins[bin].taps.empty();
    }
    return bins;
  };
  pool_regions(computation, true, [&](int64_t index) {
    const double* box = &boxes[5 * index];
    return Region{static_cast<int64_t>(box[0]), bins_along(2, box[2], box[4]),
                  bins_along(3, box[1], box[3])};
  });
}

}  // namespace

constexpr auto operators = std::to_array<Operator>({
    {.name = "RoiAlign",
     .min_inputs = 3,
     .max_inputs = 3,
     .attributes = "coordinate_transformation_mode mode output_height output_width sampling_ratio "
                   "spatial_scale",
     .accepts = Accepts::floats,
     .traits = {.exact_inputs = InputSet::from(1)},
     .import = import_roi_align,
     .type = regions_type,
     .shape = roi_align_shape,
     .compute = compute_roi_align},
    {.name = "MaxRoiPool",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "pooled_shape spatial_scale",
     .accepts = Accepts::floats,
     .traits = {.exact_inputs = InputSet::from(1)},
     .type = regions_type,
     .shape = max_roi_pool_shape,
     .compute = compute_max_roi_pool},
});
extern constexpr OperatorTable roi_pool_operators = operators;

}  // namespace tenon
