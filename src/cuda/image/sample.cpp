#include "base/error.h"
#include "cuda/device/steps.h"
#include "cuda/image/sample_parameters.h"
#include "cuda/jit/compiler.h"

namespace tenon::cuda {

std::string sample_source(ElementType type, int64_t axes) {
  return fmt::format("#define AXES {}\n{}", axes, module_source("cuda/image/sample.cu", type));
}

bool has_kernel(const Gpu& /*gpu*/, const Sample& /*sample*/, const Operation& operation) {
  return operation.inputs[1].shape[2] <= max_window_axes;
}

Step prepare(const Gpu& gpu, const Sample& sample, const Operation& operation) {
  const Layout& image = operation.inputs[0];
  const Layout& points = operation.inputs[1];
  const Layout& output = operation.output();
  const int64_t axes = points.shape[2];
  // Neighbouring threads write neighbouring elements.
  const auto in_memory_order = [&](int64_t batch, int64_t point, int64_t channel) {
    return output.strides[2] == 1 ? Shape{batch, point, channel} : Shape{batch, channel, point};
  };
  SampleArguments fixed{};
  fixed.parts = output.shape[2] % 4 == 0 && output.size() >= 1 << 20 ? 4 : 1;
  const int64_t channels = output.shape[2] / fixed.parts;
  fixed.image_part_stride = channels * image.stride(-1);
  fixed.output_part_stride = channels * output.strides[2];
  fixed.extents = extents_of(in_memory_order(output.shape[0], output.shape[1], channels));
  fixed.image = strided(in_memory_order(image.strides[0], 0, image.stride(-1)));
  fixed.points = strided(in_memory_order(points.strides[0], points.strides[1], 0));
  fixed.output = strided(in_memory_order(output.strides[0], output.strides[1], output.strides[2]));
  std::copy_n(image.shape.begin() + 1, axes, fixed.sizes);
  std::copy_n(image.strides.begin() + 1, axes, fixed.pixel_strides);
  fixed.coordinate_stride = points.strides[2];
  fixed.interpolation = static_cast<SampleInterpolation>(sample.interpolation);
  fixed.outside = static_cast<SampleOutside>(sample.outside);
  fixed.units = static_cast<SampleUnits>(sample.units);
  const Kernel kernel(gpu.device, sample_source(output.type, axes), "sample",
                      output.size() / fixed.parts);
  return {[=](const Launch& launch) {
    SampleArguments arguments = fixed;
    arguments.image.data = launch.addresses.inputs[0].pointer();
    arguments.points.data = launch.addresses.inputs[1].pointer();
    arguments.output.data = launch.addresses.output();
    kernel.launch(launch, arguments);
  }};
}

}  // namespace tenon::cuda
