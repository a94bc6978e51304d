// QuantizedGemm: tiles on tensor cores, or a plain kernel for grouped convolutions.

#include <cstring>
#include <numeric>
#include <ranges>

#include "base/error.h"
#include "cuda/device/steps.h"
#include "cuda/jit/compiler.h"
#include "cuda/quantized/quantized.h"
#include "cuda/quantized/quantized_parameters.h"
#include "primitives/window.h"

namespace tenon::cuda {
namespace {

/// The sizes of [filters, channels of a group, window...].
struct Filters {
  explicit Filters(const Shape& shape)
      : count(shape[0]),
        channels(shape[1]),
        taps(element_count(std::span(shape).subspan(2))),
        axes(std::ssize(shape) - 2) {}

  bool suit_tiles(int64_t groups) const { return groups == 1 && axes <= tiled_quant_axes; }
  int64_t padded_channels() const { return round_up(channels, quant_vector_bytes); }
  int64_t padded_k() const { return round_up(taps * padded_channels(), quant_step_bytes); }

  int64_t count;
  int64_t channels;
  int64_t taps;
  int64_t axes;
};

/// Where a packed weight lies, and how many bytes they all take.
struct Strides {
  int64_t filter;
  int64_t tap;
  int64_t channel;
  int64_t bytes;
};

Strides packed_strides(const Filters& filters, int64_t groups) {
  if (filters.suit_tiles(groups)) {
    const int64_t k_size = filters.padded_k();
    return {k_size, filters.padded_channels(), 1, filters.count * k_size};
  }
  const int64_t pitch = round_up(filters.count, finished_filters);
  return {1, filters.channels * pitch, pitch, filters.taps * filters.channels * pitch};
}

/// Counts of pixels and offsets are 64-bit. One axis need not be.
constexpr int64_t largest_axis = (int64_t{1} << 30) - 1;

int axis_size(int64_t size) {
  if (size > largest_axis) {
    fail(ErrorCode::not_implemented,
         "on the GPU, an axis of a quantised matmul or convolution may have up to {} elements, and "
         "one has {}",
         largest_axis, size);
  }
  return static_cast<int>(size);
}

QuantizedFormat format_of(const std::optional<Quantization>& quants) {
  if (!quants) {
    return {};
  }
  return {true,
          quants->type == ElementType::int8,
          quants->zero,
          quants->scale,
          1 / quants->scale,
          static_cast<float>(quants->lowest() - quants->zero) * quants->scale,
          static_cast<float>(quants->highest() - quants->zero) * quants->scale};
}

void describe_window(const Window& window, const Operation& operation, QuantizedArguments& a) {
  if (window.size() > max_window_axes) {
    fail(ErrorCode::not_implemented, "on the GPU a window may have up to {} axes", max_window_axes);
  }
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const WindowAxis& along = window[axis];
    const int64_t input = operation.inputs[0].shape[axis + 1];
    axis_size(along.pad_begin + input + along.pad_end);
    a.axes[max_window_axes - window.size() + axis] = {axis_size(input),
                                                      axis_size(operation.output().shape[axis + 1]),
                                                      axis_size(along.size),
                                                      axis_size(along.stride),
                                                      axis_size(along.dilation),
                                                      axis_size(along.pad_begin),
                                                      axis_size(along.size * along.dilation)};
  }
  a.taps = axis_size(tap_count(window));
}

QuantizedArguments common_arguments(const QuantizedGemm& gemm, const Operation& operation) {
  const Layout& output = operation.output();
  const auto is_aligned = [](const Layout& layout) {
    return !layout.is_present() ||
           layout.alignment % (finished_filters * width_of(layout.type)) == 0;
  };
  QuantizedArguments a{};
  describe_window(gemm.window, operation, a);
  a.channels = axis_size(operation.inputs[0].extent(-1));
  a.filters = axis_size(output.extent(-1));
  a.pixels = output.size() / a.filters;
  a.is_aligned = a.filters % finished_filters == 0 && is_aligned(output) &&
                 is_aligned(operation.inputs[Epilogue::residual]);
  a.gives_sums = output.type == ElementType::int32;
  if (gemm.rounding) {
    a.rounded_to = format_of(gemm.rounding->to);
    a.rounded_from = format_of(gemm.rounding->from);
  }
  a.residual_quants = format_of(gemm.residual);
  a.output_quants = format_of(gemm.output);
  a.activation = activation_of(gemm.epilogue);
  a.low = gemm.epilogue.low;
  a.high = gemm.epilogue.high;
  a.clamps = gemm.epilogue.clamps();
  if (gemm.output && !gemm.epilogue.function) {
    // Two clamps in a row are one.
    const QuantizedFormat quants = a.output_quants;
    a.output_quants.lowest = std::clamp(std::min(a.low, a.high), quants.lowest, quants.highest);
    a.output_quants.highest = std::clamp(a.high, quants.lowest, quants.highest);
    a.clamps = false;
  }
  return a;
}

QuantizedArguments located(QuantizedArguments a, const Addresses& at) {
  a.input = at.input(0);
  a.weights = at.input<signed char>(1);
  a.input_zero_point = at.input(QuantizedGemm::input_zero_point);
  a.weight_zeros = at.input<int>(QuantizedGemm::weight_zeros);
  a.sum_bias = at.input<int>(QuantizedGemm::sum_bias);
  a.scales = at.input<float>(QuantizedGemm::scales);
  a.bias = at.input<float>(Epilogue::bias);
  a.residual = at.input(Epilogue::residual);
  a.output = at.output();
  return a;
}

/// The largest tile that wastes few columns and leaves no multiprocessor idle.
std::pair<QuantizedTile, const char*> choose_tile(const Gpu& gpu, const QuantizedArguments& a) {
  const auto fills_gpu = [&](const QuantizedTile& tile) {
    return a.pixels > tile.rows / 2 && tile.shared_bytes() <= gpu.device.shared_bytes() &&
           ceil_div(a.pixels, tile.rows) * ceil_div(a.filters, tile.columns) >=
               gpu.device.multiprocessors();
  };
  const bool fills_columns = 4 * round_up(a.filters, large_quant_tile.columns) <=
                             5 * round_up(a.filters, narrow_quant_tile.columns);
  if (fills_columns && fills_gpu(large_quant_tile)) {
    return {large_quant_tile, "multiply_large"};
  }
  if (fills_gpu(narrow_quant_tile)) {
    return {narrow_quant_tile, "multiply_narrow"};
  }
  return {small_quant_tile, "multiply_small"};
}

Step prepare_tiles(const Gpu& gpu, const Operation& operation, QuantizedArguments fixed) {
  const Layout& input = operation.inputs[0];
  const Filters filters(operation.inputs[1].shape);
  const auto [tile, name] = choose_tile(gpu, fixed);
  const int channels = std::exchange(fixed.channels, axis_size(filters.padded_channels()));
  int64_t stride = fixed.channels;
  int64_t walked = fixed.channels;
  for (QuantizedAxis& along : std::views::reverse(fixed.axes)) {
    along.jump = along.dilation * stride - walked;
    walked = along.end * stride;
    stride *= along.input;
  }
  fixed.column_tiles = static_cast<int>(ceil_div(fixed.filters, tile.columns));
  fixed.steps = axis_size(filters.padded_k()) / quant_step_bytes;
  const std::string source = quantized_tiles_source(input.type, gpu.capability);
  const int blocks = axis_size(ceil_div(fixed.pixels, tile.rows) * fixed.column_tiles.value);
  const Kernel multiply(gpu.device, source, name,
                        Grid{blocks, tile.threads(), tile.shared_bytes()});
  if (channels == fixed.channels && input.alignment % quant_vector_bytes == 0) {
    return {
        [=](const Launch& launch) { multiply.launch(launch, located(fixed, launch.addresses)); }};
  }

  const int64_t pixels = input.size() / channels;
  const int vectors = fixed.channels / quant_vector_bytes;
  const Kernel pad(gpu.device, source, "pad_channels", pixels * vectors);
  const auto run = [=](const Launch& launch) {
    QuantizedArguments a = located(fixed, launch.addresses);
    pad.launch(launch, PadChannelsArguments{a.input, a.input_zero_point, launch.scratch.pointer(),
                                            pixels, channels, vectors});
    a.input = launch.scratch.pointer();
    multiply.launch(launch, a);
  };
  return {run, pixels * fixed.channels};
}

/// A thread takes as many pixels as leave the GPU full.
Kernel depthwise_kernel(const Gpu& gpu, ElementType type, QuantizedArguments& a) {
  constexpr int64_t resident_threads = 1024;
  constexpr int64_t most_pixels = 8;
  a.quads = a.filters / finished_filters;
  a.output_width = a.axes[max_window_axes - 1].output;
  a.output_height = a.axes[max_window_axes - 2].output;
  const int64_t rounds = a.pixels * a.quads.value / resident_threads / gpu.device.multiprocessors();
  a.thread_pixels = static_cast<int>(std::clamp<int64_t>(rounds / 2, 1, most_pixels));
  const int64_t threads = ceil_div(a.pixels, a.thread_pixels) * a.quads.value;
  return {gpu.device, module_source("cuda/quantized/quantized_groups.cu", type),
          "convolve_depthwise",
          Grid{static_cast<int>(ceil_div(threads, block_threads)), block_threads, 0}};
}

Step prepare_groups(const Gpu& gpu, const QuantizedGemm& gemm, const Operation& operation,
                    QuantizedArguments fixed) {
  const Layout& input = operation.inputs[0];
  fixed.group_channels = static_cast<int>(fixed.channels / gemm.groups);
  fixed.group_filters = static_cast<int>(fixed.filters / gemm.groups);
  const int64_t items = fixed.pixels * ceil_div(fixed.filters, finished_filters);
  const bool is_depthwise = fixed.group_channels == 1 && fixed.group_filters.value == 1 &&
                            std::gcd(fixed.filters, input.alignment) % finished_filters == 0 &&
                            gemm.window.size() <= 2 && items <= largest_axis;
  const Kernel kernel = is_depthwise ? depthwise_kernel(gpu, input.type, fixed)
                                     : Kernel(gpu.device, "cuda/quantized/quantized_groups.cu",
                                              input.type, "convolve_groups", items);
  return {[=](const Launch& launch) { kernel.launch(launch, located(fixed, launch.addresses)); }};
}

}  // namespace

std::string quantized_tiles_source(ElementType type, int capability) {
  return fmt::format("#define TURING {:d}\n{}", capability < 80,
                     module_source("cuda/quantized/quantized_tiles.cu", type));
}

Tensor pack_quant_filters(const Tensor& filters, int64_t groups) {
  const Filters sizes(filters.shape());
  const Strides strides = packed_strides(sizes, groups);
  Tensor packed(ElementType::int8, {strides.bytes + 4 * sizes.count});
  const auto* weights = static_cast<const std::int8_t*>(filters.data());
  auto* target = static_cast<std::int8_t*>(packed.data());
  std::memset(target, 0, strides.bytes);
  for (int64_t filter = 0; filter < sizes.count; ++filter) {
    std::uint32_t sum = 0;
    for (int64_t channel = 0; channel < sizes.channels; ++channel) {
      for (int64_t tap = 0; tap < sizes.taps; ++tap) {
        target[filter * strides.filter + tap * strides.tap + channel * strides.channel] = *weights;
        sum += *weights++;
      }
    }
    std::memcpy(target + strides.bytes + 4 * filter, &sum, sizeof sum);
  }
  return packed;
}

Step prepare(const Gpu& gpu, const QuantizedGemm& gemm, const Operation& operation) {
  if (operation.inputs[1].packing == 0) {
    fail(ErrorCode::failure, "its weights must be a constant");
  }
  const QuantizedArguments fixed = common_arguments(gemm, operation);
  return Filters(operation.inputs[1].shape).suit_tiles(gemm.groups)
             ? prepare_tiles(gpu, operation, fixed)
             : prepare_groups(gpu, gemm, operation, fixed);
}

}  // namespace tenon::cuda
