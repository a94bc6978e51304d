// The gradient of a convolution's filters: a GEMM of [filters, pixels] by [pixels, taps *
// channels]. Each panel of the right operand is gathered from the image when it is due (implicit
// im2col).

#include "cpu/conv/window_rows.h"
#include "cpu/device/steps.h"
#include "cpu/gemm/gemm.h"
#include "primitives/window.h"

namespace tenon::cpu {
namespace {

/// How many pixels are transposed, or summed for a depthwise filter, at a time.
constexpr int64_t block_pixels = 64;
constexpr int64_t most_parts = 64;

void gather_panel(const WindowRows& windows, const float* image, const PanelPlace& place,
                  int64_t width, float* panel) {
  if (place.columns < width) {
    std::fill_n(panel, place.rows * width, 0.0F);
  }
  int64_t start = -place.first_column;
  for (const Segment& segment : windows.segments()) {
    const int64_t first = std::max<int64_t>(start, 0);
    const int64_t count = std::min(start + segment.length, place.columns) - first;
    const float* corner = image + segment.offset;
    const int64_t skipped = first - start;
    start += segment.length;
    if (count <= 0) {
      continue;
    }
    for_each_run(windows.starts(), place.first_row, place.first_row + place.rows,
                 [&](int64_t pixel, Run line) {
                   for (int64_t i = 0; i < line.count; ++i) {
                     std::copy_n(corner + skipped + line.offset + i * line.stride, count,
                                 panel + (pixel - place.first_row + i) * width + first);
                   }
                 });
  }
}

Step prepare_gemm(const Machine& machine, const FilterGradient& primitive,
                  const Operation& operation) {
  ScratchLayout scratch;
  const WindowRows windows(primitive.window, primitive.groups, operation.inputs[0],
                           operation.inputs[1], scratch);
  const int64_t filters = operation.output().shape[0];
  const int64_t channels = operation.output().shape[1];
  const int64_t taps = tap_count(primitive.window);
  const int64_t group_filters = filters / primitive.groups;
  const int64_t pixels = windows.starts().size();
  // An odd number of cache lines, so that the rows of a tile do not meet in one set.
  const int64_t pitch = round_up(pixels, 32) + 16;
  const auto by_filter = scratch.take(filters * pitch);
  const auto by_tap = scratch.take(taps > 1 ? operation.output().size() : 0);
  const Gemm gemm(machine, {primitive.groups, group_filters, taps * channels, {{0, pixels}}});

  const auto run = [=, &machine](const Launch& launch) {
    const Kernels& kernels = machine.kernels;
    const auto* image = static_cast<const float*>(windows.padded_image(machine, launch, 0));
    const auto transpose_gradient = [&](int64_t begin, int64_t end, int) {
      for (int64_t pixel = begin * block_pixels; pixel < end * block_pixels;
           pixel += block_pixels) {
        kernels.transpose({launch.addresses.input<float>(1) + pixel * filters, filters},
                          {by_filter.in(launch) + pixel, pitch},
                          std::min(block_pixels, pixels - pixel), filters);
      }
    };
    machine.for_ranges(ceil_div(pixels, block_pixels), static_cast<double>(block_pixels * filters),
                       transpose_gradient);

    const auto locate_rows = [&](int64_t group, int64_t row, std::span<const float*> starts) {
      for (const float*& start : starts) {
        start = by_filter.in(launch) + (group * group_filters + row++) * pitch;
      }
    };
    const auto gather = [&](const PanelPlace& place, float* panel) {
      gather_panel(windows, image + place.batch * channels, place,
                   round_up(place.columns, kernels.lanes), panel);
    };
    auto* output = launch.addresses.output<float>();
    float* sums = taps > 1 ? by_tap.in(launch) : output;
    GemmOperands operands{.locate_rows = locate_rows,
                          .output = {sums, taps * channels},
                          .output_batch_stride = group_filters * taps * channels};
    operands.fill_panel.emplace(gather);
    gemm.run(operands);

    const auto put_taps_last = [&](int64_t begin, int64_t end, int) {
      for (int64_t start = begin * taps * channels; start < end * taps * channels;
           start += taps * channels) {
        kernels.transpose({sums + start, channels}, {output + start, taps}, taps, channels);
      }
    };
    machine.for_ranges(taps > 1 ? filters : 0, static_cast<double>(taps * channels), put_taps_last);
  };
  return {run, scratch.bytes()};
}

/// The pixels are cut into parts by their number alone, and each part has sums of [taps, channels].
Step prepare_depthwise(const Machine& machine, const FilterGradient& primitive,
                       const Operation& operation) {
  ScratchLayout scratch;
  const WindowRows windows(primitive.window, primitive.groups, operation.inputs[0],
                           operation.inputs[1], scratch);
  const int64_t channels = primitive.groups;
  const int64_t taps = tap_count(primitive.window);
  const int64_t pixels = windows.starts().size();
  const int64_t part_pixels = round_up(ceil_div(pixels, most_parts), block_pixels);
  const auto parts = static_cast<int>(ceil_div(pixels, part_pixels));
  const auto totals = scratch.take(taps * channels, parts);
  const auto buffer = scratch.take_own(2 * channels, machine.threads);

  const auto run = [=, &machine](const Launch& launch) {
    const Kernels& kernels = machine.kernels;
    const auto* image = static_cast<const float*>(windows.padded_image(machine, launch, 0));
    const auto add_line = [&](int64_t pixel, Run line, float* products, float* sums) {
      for (const Segment& tap : windows.segments()) {
        kernels.sum_columns({{launch.addresses.input<float>(1) + pixel * channels, channels}},
                            {{image + line.offset + tap.offset, line.stride}}, line.count, channels,
                            products + channels, products);
        kernels.binary(Opcode::add, sums, products, sums, channels);
        sums += channels;
      }
    };
    const auto sum_parts = [&](int64_t begin, int64_t end, int slot) {
      for (int64_t pixel = begin * part_pixels; pixel < std::min(pixels, end * part_pixels);
           pixel += block_pixels) {
        float* sums = totals.in(launch, static_cast<int>(pixel / part_pixels));
        if (pixel % part_pixels == 0) {
          std::fill_n(sums, taps * channels, 0.0F);
        }
        for_each_run(
            windows.starts(), pixel, std::min(pixel + block_pixels, pixels),
            [&](int64_t first, Run line) { add_line(first, line, buffer.in(launch, slot), sums); });
      }
    };
    machine.for_ranges(parts, static_cast<double>(part_pixels * taps * channels) / 4, sum_parts);
    float* all = totals.in(launch);
    for (int part = 1; part < parts; ++part) {
      kernels.binary(Opcode::add, all, totals.in(launch, part), all, taps * channels);
    }
    kernels.transpose({all, channels}, {launch.addresses.output<float>(), taps}, taps, channels);
  };
  return {run, scratch.bytes()};
}

}  // namespace

Step prepare(const Machine& machine, const FilterGradient& primitive, const Operation& operation) {
  return is_depthwise(operation.output().shape, primitive.groups)
             ? prepare_depthwise(machine, primitive, operation)
             : prepare_gemm(machine, primitive, operation);
}

}  // namespace tenon::cpu
