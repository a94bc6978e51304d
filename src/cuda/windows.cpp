// Pool, and the convolutions that convolution.cpp leaves. An ungrouped one unfolds its windows into
// rows and multiplies them by the filters with cuBLASLt; a pointwise one multiplies the image
// itself.

#include "base/error.h"
#include "cuda/convolution.h"
#include "cuda/gemm.h"
#include "cuda/packing.h"
#include "cuda/steps.h"
#include "primitives/window.h"

namespace tenon::cuda {
namespace {

/// A large batch is unfolded a piece at a time.
constexpr int64_t max_unfolded_bytes = int64_t{128} << 20;

WindowArguments window_arguments(const Window& window, const Operation& operation) {
  if (window.size() > max_window_axes) {
    fail(ErrorCode::not_implemented, "on the GPU a window may have up to {} axes", max_window_axes);
  }
  const Layout& input = operation.inputs[0];
  const Layout& output = operation.output();
  WindowArguments arguments{};
  std::ranges::fill(arguments.axes, WindowExtent{1, 1, 1, 1, 1, 0, 0});
  Shape results = output.shape;
  results.insert(results.end() - 1, max_window_axes - window.size(), 1);
  arguments.results = extents_of(results);
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const WindowAxis& along = window[axis];
    if (along.size > max_small_count) {
      fail(ErrorCode::not_implemented, "on the GPU a window may be up to {} long", max_small_count);
    }
    arguments.axes[axis] = {input.shape[axis + 1], output.shape[axis + 1], along.size,
                            along.stride,          along.dilation,         along.pad_begin,
                            along.pad_end};
  }
  arguments.rank = static_cast<int>(window.size());
  arguments.taps = tap_count(window);
  arguments.channels = input.extent(-1);
  arguments.output_channels = output.extent(-1);
  arguments.pixels = output.size() / output.extent(-1);
  return arguments;
}

/// How many threads the kernels that take several channels at a time keep busy.
int64_t wide_threads(const Layout& output) {
  return threads_for_lanes(output.shape, width_of(output.type) <= 2 ? 8 : 4);
}

Step one_kernel(const Gpu& gpu, const char* name, int64_t threads, const WindowArguments& fixed,
                const Operation& operation) {
  const Kernel kernel(gpu.card, "windows.cu", operation.output().type, name, threads);
  const bool has_filters = operation.inputs.size() > 1;
  return {[=](const Launch& launch) {
    WindowArguments arguments = fixed;
    arguments.input = launch.addresses.input(0);
    arguments.output = launch.addresses.output();
    if (has_filters) {
      arguments.filters = launch.addresses.input(1);
      arguments.epilogue.bias = launch.addresses.input(Epilogue::bias);
      arguments.epilogue.residual = launch.addresses.input(Epilogue::residual);
    }
    kernel.launch(launch, arguments);
  }};
}

Gemm gemm_by_filters(const Gpu& gpu, const Operation& operation, int64_t rows,
                     int64_t row_alignment) {
  const Layout& filters = operation.inputs[1];
  const Layout& output = operation.output();
  const int64_t columns = filters.shape[0];
  const int64_t depth = filters.size() / columns;
  return {gpu,
          {output.type,
           1,
           rows,
           depth,
           columns,
           true,
           {depth, 0, row_alignment},
           {depth, 0, filters.alignment},
           {columns, 0, output.alignment}}};
}

Step prepare_pointwise(const Gpu& gpu, const WindowArguments& window, const Operation& operation) {
  const Gemm gemm = gemm_by_filters(gpu, operation, window.pixels, operation.inputs[0].alignment);
  const auto run = [gemm](const Launch& launch) {
    gemm.run(launch, launch.addresses.input(0), launch.addresses.input(1),
             launch.addresses.output(), launch.scratch);
  };
  return {run, gemm.workspace_bytes()};
}

Step prepare_unfolded(const Gpu& gpu, const WindowArguments& window, const Operation& operation) {
  const int64_t width = width_of(operation.output().type);
  const int64_t depth = window.channels * window.taps;
  // A multiple of the alignment, so that every piece of the output is as well aligned as the first.
  const int64_t fitting =
      round_up(std::max<int64_t>(max_unfolded_bytes / (depth * width), 1), buffer_alignment);
  const int64_t piece = std::min<int64_t>(window.pixels, fitting);
  const int64_t unfolded_bytes = round_up(piece * depth * width, buffer_alignment);
  const Kernel unfold(gpu.card, "windows.cu", operation.output().type, "unfold", piece * depth);
  const Gemm whole = gemm_by_filters(gpu, operation, piece, buffer_alignment);
  const Gemm rest = window.pixels % piece == 0
                        ? whole
                        : gemm_by_filters(gpu, operation, window.pixels % piece, buffer_alignment);

  const auto run = [=](const Launch& launch) {
    WindowArguments arguments = window;
    arguments.input = launch.addresses.input(0);
    arguments.output = launch.scratch;
    for (int64_t first = 0; first < window.pixels; first += piece) {
      arguments.first_pixel = first;
      arguments.pixels = std::min<int64_t>(piece, window.pixels - first);
      unfold.launch(launch, arguments);
      const Gemm& gemm = arguments.pixels == piece ? whole : rest;
      gemm.run(launch, launch.scratch, launch.addresses.input(1),
               launch.addresses.output<std::byte>() + first * window.output_channels * width,
               static_cast<std::byte*>(launch.scratch) + unfolded_bytes);
    }
  };
  return {run, unfolded_bytes + std::max(whole.workspace_bytes(), rest.workspace_bytes())};
}

Step prepare_sums(const Gpu& gpu, const Convolution& convolution, const Operation& operation) {
  WindowArguments window = window_arguments(convolution.window, operation);
  window.groups = convolution.groups;
  if (window.groups > 1 || window.channels == 0 || !is_float(operation.output().type)) {
    return one_kernel(gpu, "convolve", operation.output().size(), window, operation);
  }
  const bool is_pointwise = std::ranges::all_of(convolution.window, [](const WindowAxis& along) {
    return along.size == 1 && along.stride == 1 && along.pad_begin == 0 && along.pad_end == 0;
  });
  return is_pointwise ? prepare_pointwise(gpu, window, operation)
                      : prepare_unfolded(gpu, window, operation);
}

}  // namespace

Step prepare_plain_convolution(const Gpu& gpu, const Convolution& convolution,
                               const Operation& operation) {
  if (operation.inputs[1].packing == by_tap) {
    WindowArguments window = window_arguments(convolution.window, operation);
    window.epilogue.low = convolution.epilogue.low;
    window.epilogue.high = convolution.epilogue.high;
    window.epilogue.activation = activation_of(convolution.epilogue);
    return one_kernel(gpu, "depthwise", wide_threads(operation.output()), window, operation);
  }
  return with_epilogue(gpu, prepare_sums(gpu, convolution, operation), convolution.epilogue,
                       operation);
}

Step prepare(const Gpu& gpu, const Pool& pool, const Operation& operation) {
  WindowArguments window = window_arguments(pool.window, operation);
  window.counts_padding = pool.kind == Pool::Kind::average_with_padding;
  return one_kernel(gpu, pool.kind == Pool::Kind::maximum ? "pool_maximum" : "pool_average",
                    wide_threads(operation.output()), window, operation);
}

}  // namespace tenon::cuda
