#include "base/error.h"
#include "cuda/device/steps.h"
#include "cuda/image/interpolate_parameters.h"
#include "cuda/jit/compiler.h"

namespace tenon::cuda {

Step prepare(const Gpu& gpu, const Interpolate& /*interpolate*/, const Operation& operation) {
  const Layout& output = operation.output();
  const std::string source =
      fmt::format("#define INPUT {}\n#define OUTPUT {}\n{}",
                  kernel_type_name(operation.inputs[0].type), kernel_type_name(output.type),
                  module_source("cuda/image/interpolate.cu", operation.inputs[2].type));
  const Kernel kernel(gpu.device, source, "interpolate",
                      ceil_div(output.size(), interpolated_lanes));
  return {[kernel, extents = extents_of(output.shape), &operation](const Launch& launch) {
    const Addresses at = launch.addresses;
    const Shape& data = operation.inputs[0].shape;
    const Shape& taps = operation.inputs[1].shape;
    kernel.launch(launch, InterpolateArguments{at.input(0), at.input<Index>(1), at.input(2),
                                               at.output(), extents, data[1], taps[0]});
  }};
}

}  // namespace tenon::cuda
