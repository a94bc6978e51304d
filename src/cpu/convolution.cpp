// Convolution as a matmul whose rows are read straight from the channels-last image: a row starts
// at the first pixel under the window, and its segments are the window's lines. A padded image is
// first copied with its border, so that every row has the same segments.

#include <cstring>

#include "cpu/gemm.h"
#include "cpu/steps.h"
#include "cpu/window_walk.h"
#include "cpu/winograd.h"
#include "primitives/window.h"

namespace tenon::cpu {
namespace {

Layout padded_layout(const Layout& image, const Window& window) {
  Shape shape = image.shape;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    shape[axis + 1] += window[axis].pad_begin + window[axis].pad_end;
  }
  return Layout::row_major(image.type, shape);
}

void pad_image(const Machine& machine, const Window& window, const Layout& image,
               const float* source, const Layout& padded, float* target) {
  const int64_t channels = image.extent(-1);
  const int64_t before = window.back().pad_begin * channels;
  const int64_t inside = image.extent(-2) * channels;
  const int64_t length = padded.extent(-2) * channels;
  // A window of one pixel with the same padding maps each padded row to the image's.
  Window across(window.begin(), window.end() - 1);
  for (WindowAxis& axis : across) {
    axis = {.pad_begin = axis.pad_begin, .pad_end = axis.pad_end};
  }
  machine.for_ranges(padded.size() / length, static_cast<double>(length) / 2,
                     [&](int64_t begin, int64_t end, int) {
                       for (int64_t row = begin; row < end; ++row) {
                         float* line = target + row * length;
                         const Tap at = locate_tap(across, image, padded, row, 0);
                         if (at.place != Tap::Place::inside) {
                           std::fill_n(line, length, 0.0F);
                           continue;
                         }
                         std::fill_n(line, before, 0.0F);
                         std::copy_n(source + at.offset, inside, line + before);
                         std::fill_n(line + before + inside, length - before - inside, 0.0F);
                       }
                     });
}

/// The stretches of the image under a window, with those that touch joined.
std::vector<Segment> window_segments(const Window& window, const Layout& image, int64_t channels) {
  Layout taps;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    taps.shape.push_back(window[axis].size);
    taps.strides.push_back(window[axis].dilation * image.strides[axis + 1]);
  }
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

/// Gives a step its filters in packed form. Filters that are no constant are packed in each run.
class Filters {
 public:
  Filters(const Machine& machine, const Layout& layout, int64_t groups, ScratchLayout& scratch)
      : machine_(machine),
        layout_(layout),
        groups_(groups),
        packing_(static_cast<Packing>(layout.packing)) {
    if (packing_ == unpacked) {
      packing_ = choose_filter_packing(layout.shape, {.groups = groups});
      piece_ = scratch.take(packed_filter_floats(machine.kernels, packing_, layout.shape, groups));
    }
  }

  Packing packing() const { return packing_; }

  const float* packed(const Launch& launch) const {
    const auto* given = launch.addresses.input<float>(1);
    if (layout_.packing != unpacked) {
      return given;
    }
    pack_filters(machine_, packing_, layout_.shape, groups_, given, piece_.in(launch));
    return piece_.in(launch);
  }

 private:
  const Machine& machine_;
  const Layout& layout_;
  int64_t groups_;
  Packing packing_;
  ScratchLayout::Piece piece_;
};

Step prepare_direct(const Machine& machine, const Convolution& convolution,
                    const Operation& operation, const Filters& filters, ScratchLayout scratch) {
  const Layout& image = operation.inputs[0];
  const Layout padded = padded_layout(image, convolution.window);
  const Layout starts = window_starts(convolution.window, padded, operation.output());
  const int64_t group_channels = image.extent(-1) / convolution.groups;
  const int64_t all_filters = operation.output().extent(-1);
  const int64_t group_filters = all_filters / convolution.groups;
  const Gemm gemm(machine, {convolution.groups, starts.size(), group_filters,
                            window_segments(convolution.window, padded, group_channels)});
  const bool is_padded = padded.shape != image.shape;
  const auto padded_copy = scratch.take(is_padded ? padded.size() : 0);

  const auto run = [=, &machine, &convolution, &image](const Launch& launch) {
    const Addresses addresses = launch.addresses;
    const auto* source = addresses.input<float>(0);
    if (is_padded) {
      pad_image(machine, convolution.window, image, source, padded, padded_copy.in(launch));
      source = padded_copy.in(launch);
    }
    const auto locate_rows = [&](int64_t group, int64_t first_row, std::span<const float*> rows) {
      for_each_run(starts, first_row, first_row + std::ssize(rows), [&](int64_t row, Run line) {
        for (int64_t i = 0; i < line.count; ++i) {
          rows[row - first_row + i] =
              source + group * group_channels + line.offset + i * line.stride;
        }
      });
    };
    gemm.run({.locate_rows = locate_rows,
              .packed = filters.packed(launch),
              .output = {addresses.output<float>(), all_filters},
              .output_batch_stride = group_filters,
              .bias = addresses.input<float>(Epilogue::bias),
              .bias_batch_stride = group_filters,
              .residual = addresses.input<float>(Epilogue::residual),
              .epilogue = convolution.epilogue});
  };
  return {run, scratch.bytes()};
}

/// One filter for each channel leaves nothing to multiply as a matrix, so vectors run along
/// channels.
Step prepare_depthwise(const Machine& machine, const Convolution& convolution,
                       const Operation& operation, const Filters& filters,
                       const ScratchLayout& scratch) {
  const auto run = [filters, &machine, &convolution, &operation](const Launch& launch) {
    const Addresses addresses = launch.addresses;
    const Epilogue& epilogue = convolution.epilogue;
    const int64_t channels = convolution.groups;
    const auto* residual = addresses.input<float>(Epilogue::residual);
    const float* packed = filters.packed(launch);
    const auto convolve = [&](const Placement& window) {
      float* output = addresses.output<float>() + window.pixel * channels;
      machine.kernels.depthwise_pixel(
          {window.pixels, window.taps.data(), packed, channels, output,
           addresses.input<float>(Epilogue::bias),
           residual == nullptr ? nullptr : residual + window.pixel * channels, epilogue.low,
           epilogue.high});
      if (epilogue.function) {
        machine.kernels.unary(*epilogue.function, {output}, {output}, 1, channels);
      }
    };
    walk_windows(machine, convolution.window, operation.inputs[0], addresses.input<float>(0),
                 operation.output(), convolve);
  };
  return {run, scratch.bytes()};
}

}  // namespace

Step prepare(const Machine& machine, const Convolution& convolution, const Operation& operation) {
  if (operation.inputs[1].size() == 0) {
    return reference_step(operation);
  }
  ScratchLayout scratch;
  const Filters filters(machine, operation.inputs[1], convolution.groups, scratch);
  if (filters.packing() == panels) {
    return prepare_direct(machine, convolution, operation, filters, scratch);
  }
  if (filters.packing() == depthwise) {
    return prepare_depthwise(machine, convolution, operation, filters, scratch);
  }
  return prepare_winograd(machine, convolution, operation);
}

}  // namespace tenon::cpu
