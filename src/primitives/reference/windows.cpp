// The primitives that slide a window over an image: Convolution, Pool and their gradients.

#include <cmath>

#include "base/threads/interruption.h"
#include "primitives/reference.h"
#include "primitives/window.h"

namespace tenon::reference {
namespace {

/// The input's layout once read_all() has made it row-major.
Layout dense_input(const Operation& operation) {
  return Layout::row_major(operation.inputs[0].type, operation.inputs[0].shape);
}

}  // namespace

void run(const Convolution& convolution, const Operation& operation, Addresses addresses) {
  const Layout input = dense_input(operation);
  const Layout& output = operation.output();
  const CountedVector<double> image = read_all<double>(operation.inputs[0], addresses.input(0));
  // With the filters innermost, the sums of one pixel run side by side.
  Layout by_filter = operation.inputs[1];
  std::ranges::rotate(by_filter.shape, by_filter.shape.begin() + 1);
  std::ranges::rotate(by_filter.strides, by_filter.strides.begin() + 1);
  const CountedVector<double> weights = read_all<double>(by_filter, addresses.input(1));
  const int64_t filters = output.extent(-1);
  const int64_t group_filters = filters / convolution.groups;
  const int64_t group_channels = input.extent(-1) / convolution.groups;
  const int64_t taps = tap_count(convolution.window);
  CountedVector<double> sums(output.size());
  InterruptionPoll poll;
  for (int64_t pixel = 0; pixel < output.size() / filters; ++pixel) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      poll.count(1 + filters * group_channels);
      const Tap at = locate_tap(convolution.window, input, output, pixel, tap);
      for (int64_t channel = 0; at.place == Tap::Place::inside && channel < input.extent(-1);
           ++channel) {
        const double value = image[at.offset + channel];
        const int64_t first = channel / group_channels * group_filters;
        const double* factors = &weights[(channel % group_channels * taps + tap) * filters];
        for (int64_t filter = first; filter < first + group_filters; ++filter) {
          sums[pixel * filters + filter] += value * factors[filter];
        }
      }
    }
  }
  finish_sums(convolution.epilogue, operation, addresses, std::move(sums));
}

void run(const Pool& pool, const Operation& operation, Addresses addresses) {
  const Layout input = dense_input(operation);
  const Layout& output = operation.output();
  const CountedVector<double> image = read_all<double>(operation.inputs[0], addresses.input(0));
  const int64_t channels = output.extent(-1);
  const int64_t taps = tap_count(pool.window);
  const bool is_maximum = pool.kind == Pool::Kind::maximum;
  CountedVector<double> results(output.size(),
                                is_maximum ? -std::numeric_limits<double>::infinity() : 0);
  InterruptionPoll poll;
  for (int64_t pixel = 0; pixel < output.size() / channels; ++pixel) {
    double* totals = results.data() + pixel * channels;
    double counted = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      poll.count(channels);
      const Tap at = locate_tap(pool.window, input, output, pixel, tap);
      if (at.place != Tap::Place::inside) {
        const bool counts_padding = pool.kind == Pool::Kind::average_with_padding;
        counted += counts_padding && at.place == Tap::Place::padding ? 1 : 0;
        continue;
      }
      ++counted;
      for (int64_t channel = 0; channel < channels; ++channel) {
        const double value = image[at.offset + channel];
        if (!is_maximum) {
          totals[channel] += value;
        } else if (value > totals[channel] || std::isnan(value)) {
          totals[channel] = value;
        }
      }
    }
    for (int64_t channel = 0; !is_maximum && channel < channels; ++channel) {
      totals[channel] /= counted;
    }
  }
  write_all(output, addresses.output(), results);
}

void run(const FilterGradient& primitive, const Operation& operation, Addresses addresses) {
  const Layout input = dense_input(operation);
  const Layout& result = operation.inputs[1];
  const CountedVector<double> image = read_all<double>(operation.inputs[0], addresses.input(0));
  const CountedVector<double> gradients = read_all<double>(result, addresses.input(1));
  const int64_t filters = result.extent(-1);
  const int64_t group_channels = input.extent(-1) / primitive.groups;
  const int64_t taps = tap_count(primitive.window);
  CountedVector<double> sums(operation.output().size());
  InterruptionPoll poll;
  for (int64_t pixel = 0; pixel < result.size() / filters; ++pixel) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      poll.count(1 + filters * group_channels);
      const Tap at = locate_tap(primitive.window, input, result, pixel, tap);
      for (int64_t filter = 0; at.place == Tap::Place::inside && filter < filters; ++filter) {
        const int64_t first_channel = filter / (filters / primitive.groups) * group_channels;
        for (int64_t channel = 0; channel < group_channels; ++channel) {
          sums[(filter * group_channels + channel) * taps + tap] +=
              image[at.offset + first_channel + channel] * gradients[pixel * filters + filter];
        }
      }
    }
  }
  write_all(operation.output(), addresses.output(), sums);
}

void run(const MaxPoolGradient& primitive, const Operation& operation, Addresses addresses) {
  const Layout input = dense_input(operation);
  const Layout& result = operation.inputs[1];
  const CountedVector<double> image = read_all<double>(operation.inputs[0], addresses.input(0));
  const CountedVector<double> gradients = read_all<double>(result, addresses.input(1));
  const int64_t channels = input.extent(-1);
  const auto beats = [&](int64_t place, int64_t best) {
    return image[place] > image[best] || (std::isnan(image[place]) && !std::isnan(image[best]));
  };
  CountedVector<double> sums(image.size());
  InterruptionPoll poll;
  for (int64_t index = 0; index < result.size(); ++index) {
    int64_t best = -1;
    for (int64_t tap = 0; tap < tap_count(primitive.window); ++tap) {
      poll.count();
      const Tap at = locate_tap(primitive.window, input, result, index / channels, tap);
      const int64_t place = at.offset + index % channels;
      if (at.place == Tap::Place::inside && (best < 0 || beats(place, best))) {
        best = place;
      }
    }
    if (best >= 0) {
      sums[best] += gradients[index];
    }
  }
  write_all(operation.output(), addresses.output(), sums);
}

}  // namespace tenon::reference
