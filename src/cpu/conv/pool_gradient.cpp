#include <cmath>

#include "cpu/device/steps.h"
#include "primitives/window.h"

namespace tenon::cpu {
namespace {

constexpr int64_t pooled_channels = 64;

/// For some channels of one window: adds each gradient to the place of its largest element.
void route_gradients(std::span<const int64_t> places, const float* image, const float* gradients,
                     int64_t channels, float* output) {
  std::array<float, pooled_channels> largest;
  std::array<int, pooled_channels> chosen{};
  std::copy_n(image + places[0], channels, largest.begin());
  for (int tap = 1; tap < std::ssize(places); ++tap) {
    const float* values = image + places[tap];
    for (int64_t channel = 0; channel < channels; ++channel) {
      const float value = values[channel];
      const float best = largest[channel];
      const bool beats = !(value <= best) && !std::isnan(best);
      largest[channel] = beats ? value : best;
      chosen[channel] = beats ? tap : chosen[channel];
    }
  }
  for (int64_t channel = 0; channel < channels; ++channel) {
    output[places[chosen[channel]] + channel] += gradients[channel];
  }
}

}  // namespace

/// Windows overlap, so a thread takes whole images.
Step prepare(const Machine& machine, const MaxPoolGradient& primitive, const Operation& operation) {
  const auto differentiate = [&](Addresses at, int64_t image) {
    const Layout& input = operation.inputs[0];
    const Layout& result = operation.inputs[1];
    const int64_t channels = input.extent(-1);
    const int64_t pixels = result.size() / result.shape[0] / channels;
    const int64_t taps = tap_count(primitive.window);
    std::fill_n(at.output<float>() + image * input.strides[0], input.size() / input.shape[0], 0.0F);
    std::vector<int64_t> places;
    for (int64_t pixel = image * pixels; pixel < (image + 1) * pixels; ++pixel) {
      places.clear();
      for (int64_t number = 0; number < taps; ++number) {
        const Tap tap = locate_tap(primitive.window, input, result, pixel, number);
        if (tap.place == Tap::Place::inside) {
          places.push_back(tap.offset);
        }
      }
      for (int64_t first = 0; !places.empty() && first < channels; first += pooled_channels) {
        route_gradients(places, at.input<float>(0) + first,
                        at.input<float>(1) + pixel * channels + first,
                        std::min(pooled_channels, channels - first), at.output<float>() + first);
      }
    }
  };
  const int64_t images = operation.output().shape[0];
  const double cycles =
      static_cast<double>(operation.output().size()) / static_cast<double>(images);
  return {[=, &machine](const Launch& launch) {
    machine.for_ranges(images, cycles, [&](int64_t begin, int64_t end, int) {
      for (int64_t image = begin; image < end; ++image) {
        differentiate(launch.addresses, image);
      }
    });
  }};
}

}  // namespace tenon::cpu
