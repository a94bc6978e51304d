// Pool and its gradient, and what convolution.cpp and filter_gradient.cpp leave. An ungrouped
// convolution unfolds its windows into rows and multiplies them by the filters with cuBLASLt; a
// pointwise one multiplies the image itself.

#include "base/error.h"
#include "cuda/conv/convolution.h"
#include "cuda/conv/strips.h"
#include "cuda/device/steps.h"
#include "cuda/gemm/cublas.h"
#include "cuda/gemm/packing.h"
#include "primitives/window.h"

namespace tenon::cuda {
namespace {

/// A large batch is unfolded a piece at a time.
constexpr int64_t max_unfolded_bytes = int64_t{128} << 20;

Extents with_all_axes(Shape image) {
  image.insert(image.end() - 1, max_window_axes + 2 - image.size(), 1);
  return extents_of(image);
}

WindowArguments window_arguments(const Window& window, const Layout& input, const Layout& output) {
  if (window.size() > max_window_axes) {
    fail(ErrorCode::not_implemented, "on the GPU a window may have up to {} axes", max_window_axes);
  }
  WindowArguments arguments{};
  std::ranges::fill(arguments.axes, WindowExtent{1, 1, 1, 1, 1, 0, 0});
  arguments.results = with_all_axes(output.shape);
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
  return threads_for_lanes(output.shape, wide_lanes_for(output.type));
}

Step one_kernel(const Gpu& gpu, const char* name, int64_t threads, const WindowArguments& fixed,
                const Operation& operation) {
  const Kernel kernel(gpu.device, "cuda/conv/windows.cu", operation.output().type, name, threads);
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
  const int64_t k_size = filters.size() / columns;
  return {gpu,
          {output.type,
           1,
           rows,
           k_size,
           columns,
           true,
           {k_size, 0, row_alignment},
           {k_size, 0, filters.alignment},
           {columns, 0, output.alignment}}};
}

/// An image as a matrix with a row for each window, a piece at a time. For a pointwise window that
/// is the image itself. Otherwise each piece is made at the start of the scratch memory.
class Unfolding {
 public:
  Unfolding(const Gpu& gpu, const Window& window, const Layout& image, const Layout& result)
      : arguments_(window_arguments(window, image, result)),
        piece_(arguments_.pixels),
        alignment_(image.alignment) {
    if (is_pointwise(window)) {
      return;
    }
    const int64_t row_bytes = arguments_.channels * arguments_.taps * width_of(image.type);
    // A multiple of the alignment, so that every piece of the result is as well aligned as the
    // first.
    piece_ = std::min(
        piece_, round_up(std::max<int64_t>(max_unfolded_bytes / row_bytes, 1), buffer_alignment));
    bytes_ = round_up(piece_ * row_bytes, buffer_alignment);
    alignment_ = buffer_alignment;
    Shape shape = result.shape;
    shape.back() = arguments_.channels;
    std::ranges::transform(window, std::back_inserter(shape), &WindowAxis::size);
    arguments_.results = extents_of(shape);
    kernel_.emplace(gpu.device, "cuda/conv/windows.cu", image.type, "unfold",
                    piece_ * arguments_.channels * arguments_.taps);
  }

  /// A step that runs multiply(launch, gemm, first row, piece, workspace) for each piece.
  /// gemm_for(rows, alignment) gives the GEMMs.
  template <typename GemmFor, typename Multiply>
  Step for_each_piece(GemmFor gemm_for, Multiply multiply) const {
    const int64_t spare_rows = arguments_.pixels % piece_;
    const Gemm whole = gemm_for(piece_, alignment_);
    const Gemm rest = spare_rows == 0 ? whole : gemm_for(spare_rows, alignment_);
    const auto run = [=, *this](const Launch& launch) {
      WindowArguments a = arguments_;
      a.input = launch.addresses.input(0);
      a.output = launch.scratch.pointer();
      for (; a.first_pixel < arguments_.pixels; a.first_pixel += piece_) {
        a.pixels = std::min<int64_t>(piece_, arguments_.pixels - a.first_pixel);
        if (kernel_) {
          kernel_->launch(launch, a);
        }
        multiply(launch, a.pixels == piece_ ? whole : rest, a.first_pixel,
                 kernel_ ? a.output : a.input, launch.scratch.pointer<std::byte>() + bytes_);
      }
    };
    return {run, bytes_ + std::max(whole.workspace_bytes(), rest.workspace_bytes())};
  }

 private:
  WindowArguments arguments_;
  int64_t piece_;
  int64_t alignment_;
  int64_t bytes_ = 0;
  std::optional<Kernel> kernel_;
};

Step prepare_unfolded(const Gpu& gpu, const Window& window, const Operation& operation) {
  const Layout& output = operation.output();
  const int64_t row_bytes = output.extent(-1) * width_of(output.type);
  const auto gemm_for = [&](int64_t rows, int64_t alignment) {
    return gemm_by_filters(gpu, operation, rows, alignment);
  };
  const auto multiply = [=](const Launch& launch, const Gemm& gemm, int64_t first,
                            const void* piece, void* workspace) {
    gemm.run(launch, piece, launch.addresses.input(1),
             launch.addresses.output<std::byte>() + first * row_bytes, workspace);
  };
  return Unfolding(gpu, window, operation.inputs[0], output).for_each_piece(gemm_for, multiply);
}

Step prepare_sums(const Gpu& gpu, const Convolution& convolution, const Operation& operation) {
  WindowArguments window =
      window_arguments(convolution.window, operation.inputs[0], operation.output());
  window.groups = convolution.groups;
  if (window.groups > 1 || window.channels == 0 || !is_float(operation.output().type)) {
    return one_kernel(gpu, "convolve", operation.output().size(), window, operation);
  }
  return prepare_unfolded(gpu, convolution.window, operation);
}

}  // namespace

Step prepare_plain_convolution(const Gpu& gpu, const Convolution& convolution,
                               const Operation& operation) {
  if (operation.inputs[1].packing == by_tap) {
    if (suits_strips(operation)) {
      return prepare_strips(gpu, operation);
    }
    WindowArguments window =
        window_arguments(convolution.window, operation.inputs[0], operation.output());
    window.epilogue.low = convolution.epilogue.low;
    window.epilogue.high = convolution.epilogue.high;
    window.epilogue.activation = activation_of(convolution.epilogue);
    return one_kernel(gpu, "depthwise", wide_threads(operation.output()), window, operation);
  }
  return with_epilogue(gpu, prepare_sums(gpu, convolution, operation), convolution.epilogue,
                       operation);
}

Step prepare(const Gpu& gpu, const Pool& pool, const Operation& operation) {
  if (suits_strips(operation)) {
    return prepare_strips(gpu, operation);
  }
  WindowArguments window = window_arguments(pool.window, operation.inputs[0], operation.output());
  window.counts_padding = pool.kind == Pool::Kind::average_with_padding;
  return one_kernel(gpu, pool.kind == Pool::Kind::maximum ? "pool_maximum" : "pool_average",
                    wide_threads(operation.output()), window, operation);
}

Step prepare_unfolded_gradient(const Gpu& gpu, const Window& window, const Operation& operation) {
  const Layout& gradient = operation.inputs[1];
  const Layout& output = operation.output();
  const int64_t filters = output.shape[0];
  const int64_t columns = output.size() / filters;
  const int64_t row_bytes = filters * width_of(output.type);
  const auto gemm_for = [&](int64_t rows, int64_t alignment) {
    return Gemm(gpu, {.type = output.type,
                      .batches = 1,
                      .rows = filters,
                      .k_size = rows,
                      .columns = columns,
                      .right_is_transposed = false,
                      .left = {filters, 0, gradient.alignment},
                      .right = {columns, 0, alignment},
                      .output = {columns, 0, output.alignment},
                      .left_is_transposed = true});
  };
  const auto multiply = [=](const Launch& launch, const Gemm& gemm, int64_t first,
                            const void* piece, void* workspace) {
    void* sums = launch.addresses.output();
    gemm.run(launch, launch.addresses.input<std::byte>(1) + first * row_bytes, piece, sums,
             workspace, {nullptr, first > 0 ? sums : nullptr});
  };
  return Unfolding(gpu, window, operation.inputs[0], gradient).for_each_piece(gemm_for, multiply);
}

bool has_kernel(const Gpu& /*gpu*/, const MaxPoolGradient& primitive, const Operation& operation) {
  const Layout& image = operation.inputs[0];
  const auto is_long = [](const WindowAxis& along) {
    return along.pad_begin + along.stride + along.span() > max_small_count;
  };
  return image.size() / image.shape[0] <= max_small_count &&
         std::ranges::none_of(primitive.window, is_long);
}

Step prepare(const Gpu& gpu, const MaxPoolGradient& primitive, const Operation& operation) {
  const Layout& image = operation.inputs[0];
  const Layout& gradient = operation.inputs[1];
  const WindowArguments fixed = window_arguments(primitive.window, image, gradient);
  const Extents elements = with_all_axes(image.shape);
  const Kernel choose(gpu.device, "cuda/conv/pool_gradient.cu", image.type, "choose_maxima",
                      wide_threads(gradient));
  const Kernel collect(gpu.device, "cuda/conv/pool_gradient.cu", image.type, "collect_gradients",
                       wide_threads(image));
  const auto run = [=](const Launch& launch) {
    WindowArguments a = fixed;
    a.input = launch.addresses.input(0);
    const auto choices = reinterpret_cast<std::uintptr_t>(launch.scratch.pointer());
    choose.launch(launch, a, choices);
    a.input = launch.addresses.input(1);
    a.output = launch.addresses.output();
    a.results = elements;
    collect.launch(launch, a, choices);
  };
  return {run, gradient.size() * int64_t{sizeof(unsigned)}};
}

}  // namespace tenon::cuda
