#include "cuda/conv/strips.h"

#include "base/error.h"
#include "cuda/conv/convolution.h"
#include "cuda/conv/depthwise_parameters.h"
#include "cuda/gemm/tiled_gemm.h"
#include "cuda/jit/compiler.h"
#include "cuda/jit/grids.h"
#include "cuda/jit/program_source.h"

namespace tenon::cuda {
namespace {

/// A wider window's weights would not fit a thread's registers.
constexpr int64_t most_width = 31;
constexpr int64_t most_stride = 4;
constexpr int64_t most_size = 1 << 28;
/// With fewer threads than this on a multiprocessor, latency counts.
constexpr int64_t busy_threads = 384;

const Window& window_of(const Primitive& primitive) {
  const auto* pool = std::get_if<Pool>(&primitive);
  return pool != nullptr ? pool->window : std::get<Convolution>(primitive).window;
}

std::vector<const Layout*> images_of(const Operation& operation) {
  std::vector<const Layout*> images = {operation.inputs.data(), &operation.output()};
  if (operation.inputs.size() > 1 && operation.inputs[Epilogue::residual].is_present()) {
    images.push_back(&operation.inputs[Epilogue::residual]);
  }
  return images;
}

/// As many channels as one aligned load takes of every operand, up to 8 bytes.
int64_t lanes_of(const Operation& operation) {
  const int64_t width = width_of(operation.output().type);
  const bool is_wide_window = window_of(operation.primitive).back().size > 9;
  int64_t steps = operation.output().extent(-1) | std::min<int64_t>(8 / width, is_wide_window ? 2
                                                                               : width == 1   ? 8
                                                                                              : 4);
  for (const Layout* image : images_of(operation)) {
    steps |= pixel_pitch(*image).value() | image->alignment / width;
  }
  if (operation.inputs.size() > 1 && operation.inputs[Epilogue::bias].is_present()) {
    steps |= operation.inputs[Epilogue::bias].alignment / width;
  }
  return steps & -steps;
}

/// About a warp's worth, that divides all the threads of a pixel.
int chunk_threads_for(int pixel_threads) {
  for (int threads = warp_threads; threads >= warp_threads / 4; threads -= 4) {
    if (pixel_threads % threads == 0) {
      return threads;
    }
  }
  return pixel_threads;
}

/// See strips.cu. It needs a window whose first axis suits a strip too.
bool swaps_axes(const Operation& operation) {
  const Window& window = window_of(operation.primitive);
  const auto is_plain = [](const Layout* image) {
    return image->is_row_major() && image->size() / image->shape[0] < most_size;
  };
  return operation.output().extent(-1) == 1 && window.size() == 2 && window[0].dilation == 1 &&
         window[0].stride <= most_stride && std::ranges::all_of(images_of(operation), is_plain);
}

}  // namespace

std::string strips_source(const Primitive& primitive, ElementType type, int64_t lanes,
                          bool has_residual, bool swaps) {
  Window window = window_of(primitive);
  if (swaps) {
    std::ranges::reverse(window);
  }
  const auto* pool = std::get_if<Pool>(&primitive);
  const std::string kind =
      pool == nullptr ? activation_source(type, std::get<Convolution>(primitive).epilogue)
                      : fmt::format("{}#define POOL {}\n", activation_source(type, {}),
                                    pool->kind == Pool::Kind::maximum ? "maximum" : "average");
  return fmt::format(
      "{}#define HEIGHT {}\n#define WIDTH {}\n#define STRIDE {}\n#define LANES {}\n"
      "#define HAS_RESIDUAL {}\n#define SWAPS_AXES {}\n{}",
      kind, window.size() > 1 ? window[0].size : 1, window.back().size, window.back().stride, lanes,
      has_residual, swaps, module_source("cuda/conv/strips.cu", type));
}

bool suits_strips(const Operation& operation) {
  const Window& window = window_of(operation.primitive);
  const auto is_short = [](const WindowAxis& along) {
    return along.size <= most_width &&
           along.span() + along.stride + along.pad_begin + along.pad_end < most_size;
  };
  const WindowAxis& across = window.back();
  const auto is_even = [&](const Layout* image) {
    const int64_t pitch = pixel_pitch(*image).value_or(most_size);
    return image->size() > 0 && image->size() < 2 * most_size &&
           pitch < most_size / (image->extent(-2) + 2 * across.span() + across.pad_begin +
                                16 * across.dilation);
  };
  // A maximum takes the nearest pixel for the padding, so each window must have that one.
  const auto meets_edges = [](const WindowAxis& along) {
    return along.dilation == 1 && std::max(along.pad_begin, along.pad_end) < along.size &&
           along.stride <= along.size;
  };
  const auto* pool = std::get_if<Pool>(&operation.primitive);
  if (pool != nullptr && pool->kind == Pool::Kind::maximum &&
      !std::ranges::all_of(window, meets_edges)) {
    return false;
  }
  const ElementType type = operation.output().type;
  return (is_float(type) || (pool != nullptr && width_of(type) == 1)) && window.size() <= 2 &&
         std::ranges::all_of(window, is_short) && across.stride <= most_stride &&
         (across.dilation == 1 || (across.stride == 1 && across.dilation <= 64)) &&
         std::ranges::all_of(images_of(operation), is_even);
}

Step prepare_strips(const Gpu& gpu, const Operation& operation) {
  const Window& window = window_of(operation.primitive);
  const Layout& image = operation.inputs[0];
  const Layout& output = operation.output();
  const auto* pool = std::get_if<Pool>(&operation.primitive);
  const GemmShape shape = gemm_shape(window, 1, image, output, 1);
  const int64_t lanes = lanes_of(operation);
  StripArguments a{};
  a.down = shape.axes[1];
  a.across = shape.axes[2];
  a.pitches = {pixel_pitch(image).value(), pixel_pitch(*images_of(operation).back()).value(),
               pixel_pitch(output).value()};
  a.channels = shape.columns;
  const auto pixel_threads = static_cast<int>(a.channels / lanes);
  a.chunk_threads = chunk_threads_for(pixel_threads);
  a.chunks = pixel_threads / a.chunk_threads;
  a.counted_ends[0] = a.down.input;
  a.counted_ends[1] = a.across.input;
  if (pool != nullptr && pool->kind == Pool::Kind::average_with_padding) {
    for (size_t axis = 0; axis < window.size(); ++axis) {
      a.counted_begins[2 - window.size() + axis] = static_cast<int>(-window[axis].pad_begin);
      a.counted_ends[2 - window.size() + axis] += static_cast<int>(window[axis].pad_end);
    }
  }
  const bool swaps = swaps_axes(operation);
  if (swaps) {
    std::swap(a.down, a.across);
    std::ranges::reverse(a.counted_begins);
    std::ranges::reverse(a.counted_ends);
  }
  a.spacing = a.across.dilation;
  const int64_t line_threads = int64_t{shape.rows / a.across.output} * pixel_threads;
  const auto strips_for = [&](int64_t pixels) {
    return ceil_div(a.across.output.value, pixels * a.spacing.value) * a.spacing.value;
  };
  const int64_t long_strips = strips_for(long_strip_pixels(a.across.stride));
  const bool is_short = line_threads * long_strips < busy_threads * gpu.device.multiprocessors();
  a.line_strips = static_cast<int>(is_short ? strips_for(short_strip_pixels) : long_strips);
  a.threads = narrowed_under(max_small_count - block_threads, line_threads * a.line_strips.value);
  const Kernel kernel(gpu.device,
                      strips_source(operation.primitive, output.type, lanes,
                                    images_of(operation).size() > 2, swaps),
                      is_short ? "short_strips" : "long_strips",
                      Grid{static_cast<int>(ceil_div(a.threads, block_threads)), block_threads, 0});
  return {[a, kernel, &operation](const Launch& launch) {
    StripArguments arguments = a;
    arguments.image = launch.addresses.input(0);
    arguments.output = launch.addresses.output();
    if (const auto* convolution = std::get_if<Convolution>(&operation.primitive)) {
      arguments.filters = launch.addresses.input(1);
      arguments.epilogue = bind(convolution->epilogue, launch.addresses);
    }
    kernel.launch(launch, arguments);
  }};
}

}  // namespace tenon::cuda
