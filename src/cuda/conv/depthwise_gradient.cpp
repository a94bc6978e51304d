#include "cuda/conv/depthwise_gradient.h"

#include "base/error.h"
#include "cuda/conv/convolution.h"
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

std::string depthwise_gradient_source(ElementType type, int width, int stride) {
  return fmt::format("#define WIDTH {}\n#define STRIDE {}\n{}", width, stride,
                     module_source("cuda/conv/depthwise_gradient.cu", type));
}

}  // namespace tenon::cuda
