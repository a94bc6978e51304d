// Convolution on tensor cores, as an implicit matmul. windows.cpp has the other ways.

#include "cuda/conv/convolution.h"

#include "cuda/conv/strips.h"
#include "cuda/device/steps.h"
#include "cuda/gemm/packing.h"
#include "cuda/gemm/thin_gemm.h"
#include "cuda/indexing/copy_gather.h"
#include "cuda/jit/grids.h"
#include "primitives/window.h"

namespace tenon::cuda {
namespace {

/// The kernels count pixels, and add a window's span to a position, in 32 bits.
int narrowed(int64_t size) {
  return narrowed_under(int64_t{1} << 30, size);
}

/// With the channels that its input really has.
TiledGemm gemm_of(const Convolution& convolution, const Operation& operation) {
  const Layout& input = operation.inputs[0];
  const int64_t channels = std::max<int64_t>(input.extent(-1) / convolution.groups, 1);
  return {input.type,
          gemm_shape(convolution.window, convolution.groups, input, operation.output(), channels),
          convolution.epilogue,
          pitches_of(operation, pixel_pitch(input).value_or(0)),
          is_pointwise(convolution.window),
          alignment_of_results(operation)};
}

bool needs_padding(const Convolution& convolution, const Layout& input) {
  const int64_t channels = input.extent(-1) / convolution.groups;
  return input.size() > 0 &&
         (padded_channels(input.type, channels) != channels || input.alignment < 16);
}

/// Whether gemm_thin.cu takes the input as it is. An image of three colours is worth padding to
/// four if each pixel is loaded many times.
bool reads_in_place(const Gpu& gpu, const TiledGemm& gemm, const Layout& input) {
  constexpr int most_single_loads = 64;
  const GemmShape& shape = gemm.shape;
  return suits_thin_gemm(gpu, gemm, input) &&
         (shape.channels.value != 3 || 3 * shape.taps <= most_single_loads);
}

/// Windows that lie side by side, as a vision transformer's patches do. A line of such a window is
/// one pixel of many channels, and a row of them an image of its own, so TMA can walk them.
std::optional<TiledGemm> with_patches_merged(TiledGemm gemm) {
  const auto tiles = [](const GemmAxis& along) {
    return along.size.value > 1 && along.stride == along.size.value && along.dilation == 1 &&
           along.pad == 0 && along.input == along.output.value * along.stride;
  };
  auto& [deep, down, across] = gemm.shape.axes;
  if (!tiles(across) || gemm.pitches.input != gemm.shape.channels.value) {
    return std::nullopt;
  }
  gemm.shape.taps = gemm.shape.taps / across.size;
  gemm.shape.channels = gemm.shape.channels.value * across.size.value;
  gemm.pitches.input = gemm.shape.channels.value;
  across = {across.output.value, across.output, 1};
  if (tiles(down) && deep.size.value == 1 && deep.input == 1 && deep.output.value == 1) {
    down = {down.size.value, 1, down.size};
  }
  return gemm;
}

GemmRun prepare_large_tiles(const Gpu& gpu, const TiledGemm& gemm, bool is_empty) {
  const GemmAxis& across = gemm.shape.axes[max_gemm_axes - 1];
  const bool may_merge = across.size.value > 1 && across.stride == across.size.value;
  GemmRun run = is_empty ? GemmRun() : prepare_hopper_gemm(gpu, gemm);
  if (run) {
    return run;
  }
  // It is loaded either way, since the next image may not be whole patches.
  run = prepare_ampere_gemm(gpu, gemm);
  const std::optional<TiledGemm> merged = may_merge ? with_patches_merged(gemm) : std::nullopt;
  return merged && suits_hopper_gemm(gpu, *merged) ? prepare_hopper_gemm(gpu, *merged) : run;
}

/// `copy` is null, or makes the input and is left out.
Step prepare_tiled(const Gpu& gpu, const Convolution& convolution, const Operation& operation,
                   const Operation* copy, bool has_fresh_weights = false) {
  const Layout& input = operation.inputs[0];
  TiledGemm gemm = gemm_of(convolution, operation);
  gemm.has_fresh_weights = has_fresh_weights;
  const int64_t channels = input.extent(-1) / convolution.groups;
  const int64_t padded = padded_channels(input.type, channels);
  const auto in_place = [](const GemmRun& run) -> Step {
    return {
        [run](const Launch& launch) { run(launch, launch.addresses, launch.addresses.input(0)); }};
  };
  if (copy == nullptr && reads_in_place(gpu, gemm, input)) {
    return in_place(prepare_thin_gemm(gpu, gemm, input, padded));
  }
  gemm.shape.channels = narrowed(padded);
  if (!needs_padding(convolution, input)) {
    return in_place(prepare_large_tiles(gpu, gemm, input.size() == 0));
  }
  gemm.pitches.input = padded * convolution.groups;
  Layout wider = input;
  wider.shape.back() = gemm.pitches.input;
  wider = Layout::row_major(wider.type, wider.shape);
  wider.alignment = buffer_alignment;
  const GemmRun run = suits_thin_gemm(gpu, gemm, wider)
                          ? prepare_thin_gemm(gpu, gemm, wider, padded)
                          : prepare_large_tiles(gpu, gemm, false);
  const Padding padding(gpu,
                        copy != nullptr
                            ? copy->inputs[0]
                            : Layout::row_major(input.type, {input.size() / channels, channels}),
                        gemm.shape.channels.value);
  const auto pad_and_run = [run, padding, copy, &operation](const Launch& launch) {
    padding.run(launch, launch.addresses.input(0), launch.scratch.pointer());
    run(launch,
        copy == nullptr ? launch.addresses : addresses_after(*copy, operation, launch.addresses),
        launch.scratch.pointer());
  };
  return {.run = pad_and_run,
          .scratch_bytes = padding.output_bytes(),
          .operation_count = copy == nullptr ? 1U : 2U};
}

/// Filters that are no constant, as in training, are packed in each run.
Step prepare_with_fresh_filters(const Gpu& gpu, const Convolution& convolution,
                                const Operation& operation, const PackedForm& form) {
  const auto packed = std::make_shared<Operation>(operation);
  packed->inputs[1].packing = form.packing;
  const Step convolve = form.packing == by_column
                            ? prepare_tiled(gpu, convolution, *packed, nullptr, true)
                            : prepare_plain_convolution(gpu, convolution, *packed);
  const bool is_ready = form.is_as_stored() && operation.inputs[1].alignment >= 16;
  const Step pack = is_ready ? Step() : prepare_packing(gpu, form);
  const int64_t offset = round_up(convolve.scratch_bytes, buffer_alignment);
  const auto run = [packed, pack, offset, convolve](const Launch& launch) {
    std::array<Address, Epilogue::residual + 1> inputs{};
    std::copy_n(launch.addresses.inputs, inputs.size(), inputs.begin());
    if (pack.run) {
      inputs[1] = launch.scratch + offset;
      pack.run({{launch.addresses.inputs + 1, &inputs[1]}, {}, launch.queue, launch.origin});
    }
    convolve.run(
        {{inputs.data(), launch.addresses.outputs}, launch.scratch, launch.queue, launch.origin});
  };
  return {run, offset + (is_ready ? 0 : form.bytes())};
}

}  // namespace

bool is_pointwise(const Window& window) {
  return std::ranges::all_of(window, [](const WindowAxis& along) {
    return along.size == 1 && along.stride == 1 && along.pad_begin == 0 && along.pad_end == 0;
  });
}

GemmShape gemm_shape(const Window& window, int64_t groups, const Layout& image,
                     const Layout& result, int64_t channels) {
  GemmShape shape{narrowed(result.size() / result.extent(-1)),
                  narrowed(result.extent(-1) / groups),
                  narrowed(channels),
                  narrowed(tap_count(window)),
                  narrowed(groups),
                  {}};
  narrowed(channels * std::max(shape.taps, shape.groups));
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const WindowAxis& along = window[axis];
    narrowed(along.span());
    narrowed(image.shape[axis + 1] + along.pad_end);
    shape.axes[max_gemm_axes - window.size() + axis] = {narrowed(image.shape[axis + 1]),
                                                        narrowed(result.shape[axis + 1]),
                                                        narrowed(along.size),
                                                        narrowed(along.stride),
                                                        narrowed(along.dilation),
                                                        narrowed(along.pad_begin)};
  }
  return shape;
}

bool windows_take_strides(const Gpu& gpu, const Operation& operation) {
  const auto* convolution = std::get_if<Convolution>(&operation.primitive);
  if (convolution == nullptr) {
    return std::holds_alternative<Pool>(operation.primitive) && suits_strips(operation);
  }
  const Layout& input = operation.inputs[0];
  if (!has_even_results(operation)) {
    return false;
  }
  if (operation.inputs[1].packing != by_column) {
    return operation.inputs[1].packing == by_tap && suits_strips(operation);
  }
  TiledGemm gemm = gemm_of(*convolution, operation);
  if (reads_in_place(gpu, gemm, input)) {
    // Single loads pay only for a few channels, such as an image's colours.
    constexpr int64_t most_planes = 4;
    return input.stride(-1) == 1 || input.extent(-1) <= most_planes;
  }
  const auto& [input_pitch, residual_pitch, output_pitch] = gemm.pitches;
  const int64_t pitch_bytes = (input_pitch | residual_pitch | output_pitch) * width_of(input.type);
  if (needs_padding(*convolution, input)) {
    return input.is_row_major() && operation.output().is_row_major() &&
           operation.inputs[Epilogue::residual].is_row_major();
  }
  return input_pitch > 0 && input_pitch < 1 << 30 && (pitch_bytes | gemm.alignment) % 16 == 0;
}

std::optional<Step> join_convolution(const Gpu& gpu, std::span<const Link> chain) {
  if (chain.size() < 2 || chain[0].has_other_readers || chain[1].input != 0) {
    return std::nullopt;
  }
  const Operation& copy = *chain[0].operation;
  const Operation& operation = *chain[1].operation;
  const auto* convolution = std::get_if<Convolution>(&operation.primitive);
  if (!std::holds_alternative<Copy>(copy.primitive) || convolution == nullptr ||
      operation.inputs[1].packing != by_column ||
      !needs_padding(*convolution, operation.inputs[0]) ||
      reads_in_place(gpu, gemm_of(*convolution, operation), operation.inputs[0]) ||
      copy.output().extent(-1) != operation.inputs[0].extent(-1) / convolution->groups) {
    return std::nullopt;
  }
  return prepare_tiled(gpu, *convolution, operation, &copy);
}

Step prepare(const Gpu& gpu, const Convolution& convolution, const Operation& operation) {
  const Layout& filters = operation.inputs[1];
  if (filters.packing == unpacked && filters.size() > 0 && is_float(filters.type)) {
    if (const std::optional<PackedForm> form = filter_form(gpu, filters, convolution.groups)) {
      return prepare_with_fresh_filters(gpu, convolution, operation, *form);
    }
  }
  return filters.packing == by_column ? prepare_tiled(gpu, convolution, operation, nullptr)
                                      : prepare_plain_convolution(gpu, convolution, operation);
}

}  // namespace tenon::cuda
