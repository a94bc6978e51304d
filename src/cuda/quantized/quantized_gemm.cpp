// QuantizedGemm: tiles on tensor cores, or a plain kernel for grouped convolutions.

#include <cstring>
#include <numeric>
#include <ranges>

#include "base/error.h"
#include "cuda/device/steps.h"
#include "cuda/gemm/gemm_parameters.h"
#include "cuda/jit/compiler.h"
#include "cuda/quantized/quantized.h"
#include "primitives/window.h"

namespace tenon::cuda {
namespace {

/// The sizes of [filters, channels of a group, window...].
struct Filters {
  explicit Filters(const Shape& shape)
      : count(shape[0]),
        channels(shape[1]),
        taps(element_count(std::span(shape).subspan(2))),
        axes(std::ssize(shape) - 2),
        width(axes > 0 ? shape.back() : 1) {}

  bool suit_tiles(int64_t groups) const { return groups == 1 && axes <= tiled_quant_axes; }
  /// How many taps along the last axis the tiles take as one. Few channels would waste most of a
  /// vector.
  int64_t folded() const {
    return channels < quant_vector_bytes && width * channels <= hopper_step_bytes ? width : 1;
  }
  int64_t padded_channels() const { return round_up(folded() * channels, quant_vector_bytes); }
  int64_t padded_k() const {
    return round_up(taps / folded() * padded_channels(), quant_step_bytes);
  }

  /// With their padding.
  int64_t packed_count(int64_t groups) const {
    return round_up(count, suit_tiles(groups) ? packed_filters : finished_filters);
  }
  /// Without the sums.
  int64_t packed_bytes(int64_t groups) const {
    return packed_count(groups) * (suit_tiles(groups) ? padded_k() : taps * channels);
  }

  int64_t count;
  int64_t channels;
  int64_t taps;
  int64_t axes;
  int64_t width;
};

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

Requantization requantization_of(const QuantizedGemm& gemm) {
  const Epilogue& epilogue = gemm.epilogue;
  const float output_scale = gemm.output ? gemm.output->scale : 1;
  // A function must see true values. Without one, they can be in the output's units early on.
  const float unit = epilogue.function ? 1 : output_scale;
  Requantization finish{};
  finish.divisor = unit;
  if (gemm.rounding) {
    const auto& [to, from] = *gemm.rounding;
    finish.divisor = to.scale;
    finish.rounded_low = static_cast<float>(to.lowest() - to.zero);
    finish.rounded_high = static_cast<float>(to.highest() - to.zero);
    finish.rounded_factor = from.scale / unit;
    finish.rounded_addend = static_cast<float>(to.zero - from.zero) * finish.rounded_factor;
  }
  finish.residual_zero = gemm.residual ? gemm.residual->zero : 0;
  finish.residual_factor = (gemm.residual ? gemm.residual->scale : 1) / unit;
  finish.low = epilogue.low / unit;
  finish.high = epilogue.high / unit;
  finish.function_factor = 1 / output_scale;
  if (gemm.output) {
    // Two clamps in a row are one.
    const auto lowest = static_cast<float>(gemm.output->lowest() - gemm.output->zero);
    const auto highest = static_cast<float>(gemm.output->highest() - gemm.output->zero);
    finish.output_low = std::clamp(std::min(finish.low, finish.high), lowest, highest);
    finish.output_high = std::clamp(finish.high, lowest, highest);
    finish.output_zero = gemm.output->zero;
  }
  return finish;
}

QuantizedKernelForm form_of(const QuantizedGemm& gemm, const Operation& operation) {
  const Layout& output = operation.output();
  const Layout& residual = operation.inputs[Epilogue::residual];
  int64_t aligned = std::gcd(output.extent(-1), quant_vector_bytes);
  for (const Layout* layout : {&output, &residual}) {
    if (layout->is_present() && layout->alignment < quant_vector_bytes) {
      aligned = 1;
    }
  }
  return {operation.inputs[0].type,
          output.type,
          residual.type,
          gemm.rounding.has_value(),
          gemm.epilogue.clamps() && !is_integer(output.type),
          activation_of(gemm.epilogue),
          aligned < finished_filters ? 1 : aligned};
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
  QuantizedArguments a{};
  describe_window(gemm.window, operation, a);
  a.channels = axis_size(operation.inputs[0].extent(-1));
  a.filters = axis_size(output.extent(-1));
  a.pixels = output.size() / a.filters;
  a.finish = requantization_of(gemm);
  return a;
}

QuantizedArguments located(QuantizedArguments a, const Addresses& at, int64_t weight_bytes) {
  a.input = at.input(0);
  a.weights = at.input<signed char>(1);
  a.weight_sums = (at.inputs[1] + weight_bytes).pointer<int>();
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

QuantizedRun prepare_mma_tiles(const Gpu& gpu, const QuantizedKernelForm& form,
                               const QuantizedArguments& a) {
  if (!is_integer(form.input)) {
    fail(ErrorCode::not_implemented, "on the GPU, its float8 operands are too large");
  }
  const auto [tile, name] = choose_tile(gpu, a);
  const auto column_tiles = static_cast<int>(ceil_div(a.filters, tile.columns));
  const int blocks = axis_size(ceil_div(a.pixels, tile.rows) * column_tiles);
  const Kernel kernel(gpu.device, quantized_tiles_source(form, gpu.capability), name,
                      Grid{blocks, tile.threads(), tile.shared_bytes()});
  return [=](const Launch& launch, QuantizedArguments arguments) {
    arguments.column_tiles = column_tiles;
    kernel.launch(launch, arguments);
  };
}

/// Changes `a` to what the tiles see of the padded input.
PadChannelsArguments pad_channels_of(const Layout& input, const Filters& filters,
                                     QuantizedArguments& a) {
  PadChannelsArguments pad{};
  pad.channels = std::exchange(a.channels, axis_size(filters.padded_channels()));
  if (filters.folded() > 1) {
    QuantizedAxis& across = a.axes[max_window_axes - 1];
    pad.across = std::exchange(across, {across.output, across.output, 1});
    a.taps /= pad.across.size.value;
  }
  pad.extents = extents_of({input.size() / pad.channels.value / pad.across.input, pad.across.output,
                            a.channels / quant_vector_bytes});
  return pad;
}

Step prepare_tiles(const Gpu& gpu, const QuantizedKernelForm& form, const Operation& operation,
                   QuantizedArguments fixed) {
  const Layout& input = operation.inputs[0];
  const Filters filters(operation.inputs[1].shape);
  const PadChannelsArguments padding = pad_channels_of(input, filters, fixed);
  int64_t stride = fixed.channels;
  int64_t walked = fixed.channels;
  for (QuantizedAxis& along : std::views::reverse(fixed.axes)) {
    along.jump = along.dilation * stride - walked;
    walked = along.end * stride;
    stride *= along.input;
  }
  fixed.steps = axis_size(filters.padded_k()) / quant_step_bytes;
  QuantizedRun multiply;
  if (!operation.inputs[QuantizedGemm::weight_zeros].is_present()) {
    multiply = prepare_quantized_hopper(gpu, form, fixed);
  }
  if (!multiply) {
    multiply = prepare_mma_tiles(gpu, form, fixed);
  }
  const int64_t weight_bytes = filters.packed_bytes(1);
  if (padding.channels.value == fixed.channels && input.alignment % quant_vector_bytes == 0) {
    return {[=](const Launch& launch) {
      multiply(launch, located(fixed, launch.addresses, weight_bytes));
    }};
  }

  const Kernel pad(gpu.device, "cuda/quantized/pad_channels.cu", ElementType::uint8, "pad_channels",
                   padding.extents.count);
  const auto run = [=](const Launch& launch) {
    QuantizedArguments a = located(fixed, launch.addresses, weight_bytes);
    PadChannelsArguments arguments = padding;
    arguments.input = std::exchange(a.input, launch.scratch.pointer());
    arguments.input_zero_point = a.input_zero_point;
    arguments.output = launch.scratch.pointer();
    pad.launch(launch, arguments);
    multiply(launch, a);
  };
  return {run, padding.extents.count * quant_vector_bytes};
}

/// A thread takes as many pixels as leave the GPU full.
Kernel depthwise_kernel(const Gpu& gpu, const std::string& source, QuantizedArguments& a) {
  constexpr int64_t resident_threads = 1024;
  constexpr int64_t most_pixels = 8;
  a.quads = a.filters / finished_filters;
  a.output_width = a.axes[max_window_axes - 1].output;
  a.output_height = a.axes[max_window_axes - 2].output;
  const int64_t rounds = a.pixels * a.quads.value / resident_threads / gpu.device.multiprocessors();
  a.thread_pixels = static_cast<int>(std::clamp<int64_t>(rounds / 2, 1, most_pixels));
  const int64_t threads = ceil_div(a.pixels, a.thread_pixels) * a.quads.value;
  return {gpu.device, source, "convolve_depthwise",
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
  const std::string source = quantized_groups_source(form_of(gemm, operation));
  const Kernel kernel = is_depthwise ? depthwise_kernel(gpu, source, fixed)
                                     : Kernel(gpu.device, source, "convolve_groups", items);
  const int64_t weight_bytes = Filters(operation.inputs[1].shape).packed_bytes(gemm.groups);
  return {[=](const Launch& launch) {
    kernel.launch(launch, located(fixed, launch.addresses, weight_bytes));
  }};
}

}  // namespace

std::string quantized_form_source(const QuantizedKernelForm& form) {
  const bool has_residual = form.residual != ElementType::undefined;
  return fmt::format(
      "#define RESULT {}\n#define RESIDUAL {}\n#define HAS_RESIDUAL {:d}\n#define ROUNDS {:d}\n"
      "#define CLAMPS {:d}\n#define ACTIVATION {}\n#define ALIGNED {}\n",
      kernel_type_name(form.result),
      kernel_type_name(has_residual ? form.residual : ElementType::uint8), has_residual,
      form.rounds, form.clamps, static_cast<int>(form.function), form.aligned);
}

std::string quantized_groups_source(const QuantizedKernelForm& form) {
  return quantized_form_source(form) +
         module_source("cuda/quantized/quantized_groups.cu", form.input);
}

std::string quantized_tiles_source(const QuantizedKernelForm& form, int capability) {
  return fmt::format("{}#define TURING {:d}\n{}", quantized_form_source(form), capability < 80,
                     module_source("cuda/quantized/quantized_tiles.cu", form.input));
}

Tensor pack_quant_filters(const Tensor& filters, int64_t groups) {
  const Filters sizes(filters.shape());
  const bool is_tiled = sizes.suit_tiles(groups);
  const int64_t count = sizes.packed_count(groups);
  const int64_t folded = sizes.folded();
  const int64_t bytes = sizes.packed_bytes(groups);
  const int64_t sum_rows = 1 + (is_tiled ? sizes.taps / folded : 0);
  Tensor packed(ElementType::int8, {bytes + 4 * sum_rows * count});
  std::memset(packed.data(), 0, packed.byte_size());
  const auto* weights = static_cast<const std::int8_t*>(filters.data());
  auto* target = static_cast<std::int8_t*>(packed.data());
  auto* sums = reinterpret_cast<std::uint32_t*>(target + bytes);
  const int64_t step = is_tiled ? 1 : count;
  for (int64_t filter = 0; filter < sizes.count; ++filter) {
    for (int64_t tap = 0; tap < sizes.taps; ++tap) {
      const std::int8_t* source = weights + filter * sizes.channels * sizes.taps + tap;
      std::int8_t* first =
          target + (is_tiled ? filter * sizes.padded_k() + tap / folded * sizes.padded_channels() +
                                   tap % folded * sizes.channels
                             : tap * sizes.channels * count + filter);
      std::uint32_t sum = 0;
      for (int64_t channel = 0; channel < sizes.channels; ++channel) {
        first[channel * step] = source[channel * sizes.taps];
        sum += source[channel * sizes.taps];
      }
      sums[filter] += sum;
      if (is_tiled) {
        sums[(1 + tap / folded) * count + filter] += sum;
      }
    }
  }
  return packed;
}

Step prepare(const Gpu& gpu, const QuantizedGemm& gemm, const Operation& operation) {
  if (operation.inputs[1].packing == 0) {
    fail(ErrorCode::failure, "its weights must be a constant");
  }
  const QuantizedArguments fixed = common_arguments(gemm, operation);
  return Filters(operation.inputs[1].shape).suit_tiles(gemm.groups)
             ? prepare_tiles(gpu, form_of(gemm, operation), operation, fixed)
             : prepare_groups(gpu, gemm, operation, fixed);
}

}  // namespace tenon::cuda
