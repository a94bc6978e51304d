#include "cpu/conv/window_walk.h"

#include "primitives/window.h"

namespace tenon::cpu {
namespace {

/// Fills in the input rows under one output row. Returns how many rows of the window fall on the
/// image or its padding.
int64_t find_rows(const Window& across, const Layout& input, const float* image,
                  const Layout& output, int64_t output_row, CountedVector<const float*>& rows) {
  rows.clear();
  int64_t padded_rows = 0;
  const int64_t tap_rows = tap_count(across);
  for (int64_t tap_row = 0; tap_row < tap_rows; ++tap_row) {
    const Tap at = locate_tap(across, input, output, output_row, tap_row);
    padded_rows += at.place == Tap::Place::beyond_padding ? 0 : 1;
    if (at.place == Tap::Place::inside) {
      rows.push_back(image + at.offset);
    }
  }
  return padded_rows;
}

}  // namespace

void walk_windows(const Machine& machine, const Window& window, const Layout& input,
                  const float* image, const Layout& output,
                  FunctionRef<void(const Placement&)> visit) {
  const WindowAxis along = window.back();
  const int64_t width = output.extent(-2);
  const int64_t input_width = input.extent(-2);
  const int64_t channels = input.extent(-1);
  // The window without its last axis finds the input rows, once for a whole output row.
  const Window across(window.begin(), window.end() - 1);
  const int64_t cycles_per_tap = 2 + channels / machine.kernels.lanes;
  const auto cycles_per_row =
      static_cast<double>(width * cycles_per_tap) * static_cast<double>(tap_count(window));

  const auto walk_rows = [&](int64_t begin, int64_t end, int) {
    CountedVector<const float*> rows;
    CountedVector<const float*> pixels;
    InterruptionPoll poll;
    for (int64_t row = begin; row < end; ++row) {
      const int64_t padded_rows = find_rows(across, input, image, output, row, rows);
      pixels.resize(rows.size() * along.size);
      for (int64_t x = 0; x < width; ++x) {
        poll.count(along.size + std::ssize(pixels) * cycles_per_tap);
        size_t count = 0;
        int64_t padded_columns = 0;
        for (int64_t tap = 0; tap < along.size; ++tap) {
          const int64_t column = x * along.stride + tap * along.dilation - along.pad_begin;
          padded_columns += column < input_width + along.pad_end ? 1 : 0;
          for (size_t i = 0; column >= 0 && column < input_width && i < rows.size(); ++i) {
            pixels[count++] = rows[i] + column * channels;
          }
        }
        visit({row * width + x, {pixels.data(), count}, padded_rows * padded_columns});
      }
    }
  };
  machine.for_ranges(output.size() / (width * output.extent(-1)), cycles_per_row, walk_rows);
}

}  // namespace tenon::cpu
