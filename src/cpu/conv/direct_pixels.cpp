#include "cpu/conv/direct_pixels.h"

#include "cpu/gemm/gemm.h"
#include "primitives/window.h"

namespace tenon::cpu {
namespace {

/// As [taps, channels], with zeros for the padding.
void gather_window(const Window& window, const Operation& operation, const float* image,
                   int64_t pixel, float* target) {
  const int64_t channels = operation.inputs[0].extent(-1);
  const int64_t taps = tap_count(window);
  for (int64_t tap = 0; tap < taps; ++tap, target += channels) {
    const Tap at = locate_tap(window, operation.inputs[0], operation.output(), pixel, tap);
    if (at.place == Tap::Place::inside) {
      std::copy_n(image + at.offset, channels, target);
    } else {
      std::fill_n(target, channels, 0.0F);
    }
  }
}

/// The rest of the epilogue, for sums that have their bias.
void finish_pixel(const Kernels& kernels, const Epilogue& epilogue, Addresses addresses,
                  const float* residual, float* sums, int64_t offset, int64_t filters) {
  if (residual != nullptr) {
    kernels.binary(Opcode::add, sums, residual + offset, sums, filters);
  }
  float* output = addresses.output<float>() + offset;
  kernels.ramp({1, 0, epilogue.low, epilogue.high}, sums, output, filters);
  kernels.activate(epilogue, {output}, 1, filters);
}

}  // namespace

void DirectPixels::run(Addresses addresses, const EpilogueProgram& program, const float* filters,
                       std::span<const int64_t> pixels, std::span<float> windows,
                       std::span<float> sums) const {
  const int64_t channels = operation.inputs[0].extent(-1);
  const int64_t all_filters = operation.output().extent(-1);
  const int64_t stride = pixel_stride_of(operation.output());
  const int64_t group_channels = channels / convolution.groups;
  const int64_t group_filters = all_filters / convolution.groups;
  const int64_t window_floats = tap_count(convolution.window) * channels;
  const size_t most_rows = std::min(windows.size() / window_floats, sums.size() / all_filters);

  // The batches depend on the number of threads, so the choice of kernel must not depend on them.
  GemmShape shape{convolution.groups, 0, group_filters, {}, false, threads};
  for (int64_t offset = 0; offset < window_floats; offset += channels) {
    shape.segments.push_back({offset, group_channels});
  }
  const auto locate_rows = [&](int64_t group, int64_t row, std::span<const float*> rows) {
    for (const float*& start : rows) {
      start = windows.data() + row++ * window_floats + group * group_channels;
    }
  };
  for (; !pixels.empty(); pixels = pixels.subspan(shape.rows)) {
    shape.rows = static_cast<int64_t>(std::min(most_rows, pixels.size()));
    for (int64_t row = 0; row < shape.rows; ++row) {
      gather_window(convolution.window, operation, addresses.input<float>(0), pixels[row],
                    windows.data() + row * window_floats);
    }
    Gemm(machine, shape)
        .run({.locate_rows = locate_rows,
              .packed = filters,
              .output = {sums.data(), all_filters},
              .output_batch_stride = group_filters,
              .bias = addresses.input<float>(Epilogue::bias),
              .bias_batch_stride = group_filters});
    for (int64_t row = 0; row < shape.rows; ++row) {
      finish_pixel(machine.kernels, convolution.epilogue, addresses, program.addend(addresses),
                   sums.data() + row * all_filters, pixels[row] * stride, all_filters);
    }
    program.run(addresses, pixels.first(shape.rows), stride, all_filters);
  }
}

}  // namespace tenon::cpu
