// RoiPool. A bin's taps are the product of those along its rows and those along its columns.

#include <cmath>

#include "primitives/range_fault.h"
#include "primitives/reference.h"

namespace tenon::reference {
namespace {

/// One row or column of the image that a bin reads.
struct Neighbour {
  int64_t index;
  double weight;
};

/// What one bin of a region covers along one axis.
struct Bin {
  CountedVector<Neighbour> taps;
  /// How many points it is sampled at, and whether any of them lies outside the image.
  double samples = 1;
  bool reaches_outside = false;
};

/// A mean needs each pixel once, with the sum of its weights.
void add_tap(const RoiPool& pool, Bin& bin, Neighbour tap) {
  for (size_t back = 1;
       pool.kind == RoiPool::Kind::average && back <= std::min<size_t>(bin.taps.size(), 2);
       ++back) {
    if (Neighbour& known = bin.taps[bin.taps.size() - back]; known.index == tap.index) {
      known.weight += tap.weight;
      return;
    }
  }
  bin.taps.push_back(tap);
}

Bin aligned_bin(const RoiPool& pool, double start, double length, int64_t size) {
  const bool adapts = pool.sampling_ratio <= 0;
  const double samples = adapts ? std::ceil(length) : static_cast<double>(pool.sampling_ratio);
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
    add_tap(pool, bin, {low, 1 - fraction});
    add_tap(pool, bin, {std::min(low + 1, size - 1), fraction});
  }
  return bin;
}

/// Where a region starts and ends along one axis, and how it is cut there.
struct Side {
  double from;
  double to;
  int64_t bins;
  /// The image's.
  int64_t size;
};

/// In the image's own precision, so that a side of a whole number of bins stays one.
Bin aligned_bin_of(const RoiPool& pool, const Side& side, int64_t bin, bool is_wide) {
  const auto rounded = [&](double x) { return is_wide ? x : double{static_cast<float>(x)}; };
  const double shift = pool.half_pixel ? 0.5 : 0;
  const double start = rounded(rounded(side.from * pool.scale) - shift);
  const double whole = rounded(rounded(rounded(side.to * pool.scale) - shift) - start);
  const double length =
      rounded((pool.half_pixel ? whole : std::max(whole, 1.0)) / static_cast<double>(side.bins));
  return aligned_bin(pool, start + static_cast<double>(bin) * length, length, side.size);
}

/// Its edges are worked out in float32, as in the frameworks that train such models.
Bin bin_of_pixels(const RoiPool& pool, const Side& side, int64_t bin) {
  const int64_t start = std::llround(static_cast<float>(side.from) * pool.scale);
  const int64_t whole = std::llround(static_cast<float>(side.to) * pool.scale) - start + 1;
  const float length =
      static_cast<float>(std::max<int64_t>(whole, 1)) / static_cast<float>(side.bins);
  const auto inside = [&](float offset) {
    return std::clamp<int64_t>(start + static_cast<int64_t>(offset), 0, side.size);
  };
  Bin result;
  const int64_t end = inside(std::ceil(static_cast<float>(bin + 1) * length));
  for (int64_t index = inside(static_cast<float>(bin) * length); index < end; ++index) {
    result.taps.push_back({index, 1});
  }
  result.reaches_outside = result.taps.empty();
  return result;
}

CountedVector<Bin> bins_of(const RoiPool& pool, const Side& side, ElementType type) {
  CountedVector<Bin> bins(side.bins);
  InterruptionPoll poll;
  for (int64_t bin = 0; bin < side.bins; ++bin) {
    bins[bin] = pool.kind == RoiPool::Kind::maximum_of_pixels
                    ? bin_of_pixels(pool, side, bin)
                    : aligned_bin_of(pool, side, bin, type == ElementType::float64);
    poll.count(1 + std::ssize(bins[bin].taps));
  }
  return bins;
}

/// Pools one bin at a time, over all the channels.
class BinPooler {
 public:
  BinPooler(const RoiPool& pool, const Layout& images, const void* memory)
      : is_maximum_(pool.kind != RoiPool::Kind::average),
        images_(images),
        memory_(memory),
        pixel_(images.extent(-1)),
        results_(images.extent(-1)) {}

  const double* pool(int64_t image, const Bin& row, const Bin& column) {
    const bool meets_zero = row.reaches_outside || column.reaches_outside;
    std::ranges::fill(results_, is_maximum_ && !meets_zero ? -INFINITY : 0);
    const double share = is_maximum_ ? 1 : 1 / (row.samples * column.samples);
    for (const Neighbour& y : row.taps) {
      for (const Neighbour& x : column.taps) {
        add((image * images_.shape[1] + y.index) * images_.shape[2] + x.index,
            y.weight * x.weight * share);
      }
    }
    poll_.count(std::ssize(results_));
    return results_.data();
  }

 private:
  void add(int64_t pixel, double weight) {
    const int64_t channels = std::ssize(results_);
    poll_.count(channels);
    if (images_.type == ElementType::float32) {
      add_channels(static_cast<const float*>(memory_) + pixel * channels, weight);
      return;
    }
    load_elements(images_.type, memory_, {pixel * channels, channels}, pixel_.data());
    add_channels(pixel_.data(), weight);
  }

  template <typename Number>
  void add_channels(const Number* values, double weight) {
    const auto combine = [&](auto step) {
      std::transform(results_.begin(), results_.end(), values, results_.begin(),
                     [=](double result, double value) { return step(result, weight * value); });
    };
    if (!is_maximum_) {
      combine(std::plus());
      return;
    }
    // Both sides are worked out first, so that the choice needs no branch.
    combine([](double most, double value) {
      const double larger = std::max(most, value);
      return std::isnan(value) ? value : larger;
    });
  }

  bool is_maximum_;
  const Layout& images_;
  const void* memory_;
  CountedVector<double> pixel_;
  CountedVector<double> results_;
  InterruptionPoll poll_;
};

}  // namespace

void run_rows(const RoiPool& pool, const Operation& operation, Addresses addresses,
              int64_t first_row, int64_t end_row) {
  const Layout& images = operation.inputs[0];
  const Layout& output = operation.output();
  BinPooler pooler(pool, images, addresses.input(0));
  for (int64_t region = first_row; region < end_row; ++region) {
    std::array<double, 4> box{};
    load_elements(images.type, addresses.input(1), {4 * region, 4}, box.data());
    const auto is_tame = [&](double x) {
      return std::abs(x) * std::max(1.0F, std::abs(pool.scale)) <= RoiPool::largest_coordinate;
    };
    if (!std::ranges::all_of(box, is_tame)) {
      fail_range({RangeFault::Kind::region_corner, region,
                  static_cast<int64_t>(RoiPool::largest_coordinate)});
    }
    const int64_t image = addresses.input<int64_t>(2)[region];
    if (image < 0 || image >= images.shape[0]) {
      fail_range({RangeFault::Kind::region_image, image, images.shape[0]});
    }
    const CountedVector<Bin> rows =
        bins_of(pool, {box[1], box[3], output.shape[1], images.shape[1]}, images.type);
    const CountedVector<Bin> columns =
        bins_of(pool, {box[0], box[2], output.shape[2], images.shape[2]}, images.type);
    Run results{region * output.size() / output.shape[0], output.shape[3]};
    for (const Bin& row : rows) {
      for (const Bin& column : columns) {
        store_elements(output.type, addresses.output(), results, pooler.pool(image, row, column));
        results.offset += results.count;
      }
    }
  }
}

}  // namespace tenon::reference
