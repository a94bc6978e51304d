#include "cpu/conv/depthwise.h"

#include "primitives/window.h"

namespace tenon::cpu {

void for_each_depthwise_stretch(const Machine& machine, const Window& window,
                                const DepthwiseImage& image, const float* filters,
                                const Layout& output,
                                FunctionRef<void(DepthwiseStretch, int64_t)> work) {
  const int64_t width = output.extent(-2);
  const int64_t channels = output.extent(-1);
  const Layout& input = image.layout;
  const int64_t group_width = image.group_width;
  const int64_t copy_size = image.is_spread ? input.size() : 0;
  const int64_t input_stride = pixel_stride_of(input);
  const int64_t output_stride = pixel_stride_of(output);
  const int64_t taps = tap_count(window);
  const int64_t longest = channels < 16 ? 1024 : 64;
  const int64_t per_row = ceil_div(width, longest);
  // The window without its last axis finds the input rows.
  const Window across(window.begin(), window.end() - 1);
  const int64_t line_count = tap_count(across);
  const auto cycles = static_cast<double>(ceil_div(width, per_row) * (taps * group_width + 8) *
                                          ceil_div(channels, machine.kernels.lanes));
  machine.for_ranges(
      output.size() / (width * channels) * per_row, cycles, [&](int64_t begin, int64_t end, int) {
        std::vector<DepthwiseLine> lines;
        lines.reserve(line_count * group_width);
        for (int64_t task = begin; task < end; ++task) {
          const int64_t row = task / per_row;
          lines.clear();
          for (int64_t line = 0; line < line_count; ++line) {
            const Tap at = locate_tap(across, input, output, row, line);
            for (int partner = 0; at.place == Tap::Place::inside && partner < group_width;
                 ++partner) {
              lines.push_back({image.data + partner * copy_size + at.offset,
                               filters + (partner * taps + line * window.back().size) * channels,
                               partner});
            }
          }
          const int64_t first = task % per_row * longest;
          work({lines, window.back(), input.extent(-2), channels, image.is_spread ? 1 : group_width,
                first, std::min(longest, width - first), input_stride, output_stride},
               row * width + first);
        }
      });
}

}  // namespace tenon::cpu
