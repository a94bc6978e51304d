#include "cuda/conv/depthwise.h"

#include "base/error.h"
#include "cuda/conv/convolution.h"
#include "cuda/device/steps.h"
#include "cuda/jit/compiler.h"

namespace tenon::cuda {

std::optional<DepthwiseArguments> in_strips(const Window& window, const Layout& image,
                                            const Layout& result) {
  // A wider window's pixels would not fit a thread's registers.
  constexpr int64_t most_width = 7;
  constexpr int64_t most_size = 1 << 28;
  const WindowAxis& across = window.back();
  const int64_t channels = image.extent(-1);
  const int64_t lanes = wide_lanes_for(image.type);
  const auto is_short = [](const WindowAxis& along) {
    return along.span() + along.stride + along.pad_begin + along.pad_end < most_size;
  };
  if (window.size() > 2 || across.size > most_width || across.stride > 2 || across.dilation != 1 ||
      channels % lanes != 0 || image.size() == 0 ||
      std::max(image.size(), result.size()) / lanes >= most_size ||
      !std::ranges::all_of(window, is_short)) {
    return std::nullopt;
  }
  const GemmShape shape = gemm_shape(window, channels, image, result, 1);
  DepthwiseArguments a{};
  a.down = shape.axes[1];
  a.across = shape.axes[2];
  a.channel_groups = static_cast<int>(channels / lanes);
  a.line_strips = static_cast<int>(ceil_div(a.across.output.value, strip_pixels));
  a.strips = shape.rows / a.across.output * a.line_strips.value;
  return a;
}

std::string depthwise_source(ElementType type, int width, int stride,
                             std::optional<Activation> activation) {
  return fmt::format("#define WIDTH {}\n#define STRIDE {}\n{}{}", width, stride,
                     activation
                         ? fmt::format("#define ACTIVATION {}\n", static_cast<int>(*activation))
                         : "#define GRADIENT\n",
                     module_source("cuda/conv/depthwise.cu", type));
}

std::optional<Step> prepare_depthwise(const Gpu& gpu, const Convolution& convolution,
                                      const Operation& operation) {
  const Layout& output = operation.output();
  std::optional<DepthwiseArguments> fixed =
      in_strips(convolution.window, operation.inputs[0], output);
  if (!fixed) {
    return std::nullopt;
  }
  fixed->epilogue.low = convolution.epilogue.low;
  fixed->epilogue.high = convolution.epilogue.high;
  const int64_t blocks =
      ceil_div(int64_t{fixed->strips} * fixed->channel_groups.value, block_threads);
  const Kernel kernel(gpu.device,
                      depthwise_source(output.type, fixed->across.size.value, fixed->across.stride,
                                       activation_of(convolution.epilogue)),
                      "depthwise_strips", Grid{static_cast<int>(blocks), block_threads, 0});
  return Step{[kernel, arguments = *fixed](const Launch& launch) {
    DepthwiseArguments a = arguments;
    a.image = launch.addresses.input(0);
    a.second = launch.addresses.input(1);
    a.output = launch.addresses.output();
    a.epilogue.bias = launch.addresses.input(Epilogue::bias);
    a.epilogue.residual = launch.addresses.input(Epilogue::residual);
    kernel.launch(launch, a);
  }};
}

}  // namespace tenon::cuda
