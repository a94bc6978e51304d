#include "cpu/conv/window_rows.h"

#include <cstring>

#include "base/memory/memory_budget.h"
#include "primitives/window.h"

namespace tenon::cpu {
namespace {

constexpr int64_t piece_bytes = 32 * 1024;

Layout padded_layout(const Layout& image, const Window& window) {
  Shape shape = image.shape;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    shape[axis + 1] += window[axis].pad_begin + window[axis].pad_end;
  }
  return shape == image.shape && !image.is_row_major() ? image
                                                       : Layout::row_major(image.type, shape);
}

/// The stretches of the image under a window, with those that touch joined.
std::vector<Segment> window_segments(const Window& window, const Layout& image, int64_t channels) {
  Layout taps;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    taps.shape.push_back(window[axis].size);
    taps.strides.push_back(window[axis].dilation * image.strides[axis + 1]);
  }
  // A step's lists are not counted, but those of a huge filter must at least fit the limit.
  constexpr int64_t bytes_per_tap = 128;
  const Reservation lists(taps.size() < 4096 ? 0 : checked_multiply(taps.size(), bytes_per_tap));
  std::vector<Segment> segments;
  for (int64_t tap = 0; tap < taps.size(); ++tap) {
    const int64_t offset = taps.offset_at(tap, taps.rank());
    if (!segments.empty() && segments.back().offset + segments.back().length == offset) {
      segments.back().length += channels;
    } else {
      segments.push_back({offset, channels});
    }
  }
  return segments;
}

/// For each output pixel, where its window starts in the padded image.
Layout window_starts(const Window& window, const Layout& padded, const Layout& output) {
  Layout starts{output.type, {output.shape[0]}, {padded.strides[0]}};
  for (size_t axis = 0; axis < window.size(); ++axis) {
    starts.shape.push_back(output.shape[axis + 1]);
    starts.strides.push_back(window[axis].stride * padded.strides[axis + 1]);
  }
  merge_axes({&starts});
  return starts;
}

}  // namespace

WindowRows::WindowRows(const Window& window, int64_t groups, const Layout& image,
                       const Layout& output, ScratchLayout& scratch)
    : window_(window),
      image_(image),
      padded_(padded_layout(image, window)),
      starts_(window_starts(window, padded_, output)),
      segments_(window_segments(window, padded_, image.extent(-1) / groups)),
      copy_(scratch.take(
          padded_.shape == image.shape
              ? 0
              : ceil_div(checked_multiply(padded_.size(), width_of(image.type)), sizeof(float)))) {}

const void* WindowRows::padded_image(const Machine& machine, const Launch& launch,
                                     int filler) const {
  const auto* source = launch.addresses.input<std::byte>(0);
  if (padded_.shape == image_.shape) {
    return source;
  }
  const int64_t width = width_of(image_.type);
  const int64_t pixel_bytes = image_.extent(-1) * width;
  const int64_t before = window_.back().pad_begin * pixel_bytes;
  const int64_t inside = image_.extent(-2) * pixel_bytes;
  const int64_t length = padded_.extent(-2) * pixel_bytes;
  // A window of one pixel with the same padding maps each padded row to the image's.
  Window across(window_.begin(), window_.end() - 1);
  for (WindowAxis& axis : across) {
    axis = {.pad_begin = axis.pad_begin, .pad_end = axis.pad_end};
  }
  // An image of one axis is a single row, so long rows are copied in pieces.
  const int64_t pieces = std::max<int64_t>(std::min(inside / piece_bytes, image_.extent(-2)), 1);
  const int64_t piece_pixels = image_.extent(-2) / pieces;
  const int64_t step = pixel_stride_of(image_) * width;
  const auto pad_pieces = [&](int64_t begin, int64_t end, int) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t row = index / pieces;
      const int64_t piece = index % pieces;
      std::byte* line = copy_.in<std::byte>(launch) + row * length;
      if (piece == 0) {
        std::memset(line, filler, before);
        std::memset(line + before + inside, filler, length - before - inside);
      }
      const int64_t pixel = piece * piece_pixels;
      const int64_t pixels = piece + 1 == pieces ? image_.extent(-2) - pixel : piece_pixels;
      const int64_t first = pixel * pixel_bytes;
      const int64_t count = pixels * pixel_bytes;
      const Tap at = locate_tap(across, image_, padded_, row, 0);
      if (at.place == Tap::Place::inside && step == pixel_bytes) {
        std::copy_n(source + at.offset * width + first, count, line + before + first);
      } else if (at.place == Tap::Place::inside) {
        machine.kernels.copy_rows({source + at.offset * width + pixel * step, step},
                                  {line + before + first, pixel_bytes}, pixels, pixel_bytes);
      } else {
        std::memset(line + before + first, filler, count);
      }
    }
  };
  machine.for_ranges(padded_.size() * width / length * pieces,
                     static_cast<double>(length) / static_cast<double>(4 * pieces), pad_pieces);
  return copy_.in(launch);
}

}  // namespace tenon::cpu
