#include "cpu/conv/clipped.h"
#include "cpu/conv/depthwise.h"
#include "cpu/conv/window_rows.h"
#include "cpu/conv/winograd.h"
#include "cpu/device/steps.h"
#include "cpu/gemm/epilogue_program.h"
#include "cpu/gemm/gemm.h"
#include "primitives/reference/moving.h"

namespace tenon::cpu {
namespace {

/// Gives a step its filters in packed form. Filters that are no constant are packed in each run.
class Filters {
 public:
  Filters(const Machine& machine, const Layout& layout, const Convolution& convolution,
          ScratchLayout& scratch)
      : machine_(machine),
        layout_(layout),
        groups_(convolution.groups),
        packing_(static_cast<Packing>(layout.packing)) {
    if (packing_ == unpacked) {
      packing_ = choose_filter_packing(machine.kernels, layout.type, layout.shape, groups_,
                                       convolution.window.back().stride == 1);
      piece_ = scratch.take(packed_filter_floats(machine.kernels, packing_, layout.shape, groups_));
    }
  }

  Packing packing() const { return packing_; }
  bool are_finite() const { return layout_.packing == panels; }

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
  const WindowRows window_rows(convolution.window, convolution.groups, image, operation.output(),
                               scratch);
  const int64_t group_channels = image.extent(-1) / convolution.groups;
  const int64_t all_filters = operation.output().extent(-1);
  const int64_t pixel_stride = pixel_stride_of(operation.output());
  const int64_t group_filters = all_filters / convolution.groups;
  const Gemm gemm(machine, {convolution.groups, window_rows.starts().size(), group_filters,
                            window_rows.segments()});

  const EpilogueProgram program(machine.kernels, convolution.epilogue);
  const auto run = [=, &machine, &convolution](const Launch& launch) {
    const Addresses addresses = launch.addresses;
    const auto* source = static_cast<const float*>(window_rows.padded_image(machine, launch, 0));
    const auto locate_rows = [&](int64_t group, int64_t first_row, std::span<const float*> rows) {
      for_each_run(window_rows.starts(), first_row, first_row + std::ssize(rows),
                   [&](int64_t row, Run line) {
                     for (int64_t i = 0; i < line.count; ++i) {
                       rows[row - first_row + i] =
                           source + group * group_channels + line.offset + i * line.stride;
                     }
                   });
    };
    const auto finish = [&](int64_t offset, int64_t rows, int64_t columns) {
      program.run(addresses, offset, pixel_stride, rows, columns);
    };
    GemmOperands operands{.locate_rows = locate_rows,
                          .packed = filters.packed(launch),
                          .has_finite_weights = filters.are_finite(),
                          .output = {addresses.output<float>(), pixel_stride},
                          .output_batch_stride = group_filters,
                          .bias = addresses.input<float>(Epilogue::bias),
                          .bias_batch_stride = group_filters,
                          .residual = program.addend(addresses),
                          .epilogue = convolution.epilogue};
    if (convolution.epilogue.program) {
      operands.finish.emplace(finish);
    }
    gemm.run(operands);
  };
  return {run, scratch.bytes()};
}

/// Makes the copies that spreads_channels() describes.
void spread_channels(const Machine& machine, const Layout& input, int64_t groups, int64_t filters,
                     const float* image, float* copies) {
  const int64_t channels = input.extent(-1);
  const int64_t pixels = input.size() / channels;
  const int64_t width = channels / groups;
  const int64_t repeats = filters / groups;
  const auto spread = [&](int64_t begin, int64_t end, int) {
    constexpr int64_t piece = 1024;
    for (int64_t first = begin; first < end; first += piece) {
      const int64_t last = std::min(first + piece, end);
      for (int64_t copy = 0; copy < width * repeats; ++copy) {
        reference::copy_run(sizeof(float), reinterpret_cast<const std::byte*>(image),
                            {first * width + copy / repeats, last - first, width},
                            reinterpret_cast<std::byte*>(copies),
                            {copy / repeats * pixels * filters + first * repeats + copy % repeats,
                             last - first, repeats});
      }
    }
  };
  machine.for_ranges(pixels * groups, static_cast<double>(width * repeats), spread);
}

Step prepare_depthwise(const Machine& machine, const Convolution& convolution,
                       const Operation& operation, const Filters& filters, ScratchLayout scratch) {
  const int64_t channels = operation.output().extent(-1);
  const int64_t width = operation.inputs[1].shape[1];
  const bool spreads =
      spreads_channels(machine.kernels, operation.inputs[1].shape, convolution.groups);
  Shape shape = operation.inputs[0].shape;
  shape.back() = channels;
  const Layout input =
      spreads ? Layout::row_major(ElementType::float32, shape) : operation.inputs[0];
  const auto copies = scratch.take(spreads ? checked_multiply(width, input.size()) : 0);
  const EpilogueProgram program(machine.kernels, convolution.epilogue);
  const auto run = [=, &machine, &convolution, &operation](const Launch& launch) {
    const Addresses addresses = launch.addresses;
    const Epilogue& epilogue = convolution.epilogue;
    const auto* residual = program.addend(addresses);
    const auto convolve = [&](DepthwiseStretch stretch, int64_t pixel) {
      stretch.output = addresses.output<float>() + pixel * stretch.output_stride;
      stretch.bias = addresses.input<float>(Epilogue::bias);
      stretch.residual = residual == nullptr ? nullptr : residual + pixel * stretch.output_stride;
      stretch.low = epilogue.low;
      stretch.high = epilogue.high;
      machine.kernels.convolve_depthwise(stretch);
      const int64_t rows = stretch.output_stride == channels ? 1 : stretch.pixels;
      machine.kernels.activate(epilogue, {stretch.output, stretch.output_stride}, rows,
                               stretch.pixels / rows * channels);
      program.run(addresses, pixel * stretch.output_stride, stretch.output_stride, stretch.pixels,
                  channels);
    };
    DepthwiseImage image{input, addresses.input<float>(0), width, spreads};
    if (spreads) {
      spread_channels(machine, operation.inputs[0], convolution.groups, channels, image.data,
                      copies.in(launch));
      image.data = copies.in(launch);
    }
    for_each_depthwise_stretch(machine, convolution.window, image, filters.packed(launch),
                               operation.output(), convolve);
  };
  return {run, scratch.bytes()};
}

}  // namespace

Step prepare(const Machine& machine, const Convolution& convolution, const Operation& operation) {
  if (operation.inputs[1].size() == 0) {
    return reference_step(operation);
  }
  if (!machine.takes_strips && pays_to_clip(convolution, operation)) {
    return prepare_clipped(machine, convolution, operation);
  }
  ScratchLayout scratch;
  const Filters filters(machine, operation.inputs[1], convolution, scratch);
  if (filters.packing() == panels || filters.packing() == nonfinite_panels) {
    return prepare_direct(machine, convolution, operation, filters, scratch);
  }
  if (filters.packing() == depthwise) {
    return prepare_depthwise(machine, convolution, operation, filters, scratch);
  }
  return prepare_winograd(machine, convolution, operation);
}

}  // namespace tenon::cpu
