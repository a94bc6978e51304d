#include "cuda/device/steps.h"
#include "cuda/image/roi_pool_parameters.h"

namespace tenon::cuda {

Step prepare(const Gpu& gpu, const RoiPool& pool, const Operation& operation) {
  const Layout& output = operation.output();
  const Shape& images = operation.inputs[0].shape;
  RoiPoolArguments fixed{};
  fixed.extents = extents_of(output.shape);
  fixed.batch = images[0];
  fixed.sizes[0] = images[1];
  fixed.sizes[1] = images[2];
  fixed.largest_coordinate = RoiPool::largest_coordinate;
  fixed.scale = pool.scale;
  fixed.sampling_ratio = static_cast<int>(std::max<int64_t>(pool.sampling_ratio, 0));
  fixed.half_pixel = pool.half_pixel;
  fixed.is_maximum = pool.kind != RoiPool::Kind::average;
  fixed.takes_pixels = pool.kind == RoiPool::Kind::maximum_of_pixels;
  const Kernel kernel(gpu.device, "cuda/image/roi_pool.cu", output.type, "pool_regions",
                      threads_for_lanes(output.shape, wide_lanes_for(output.type)));
  return {[=](const Launch& launch) {
    RoiPoolArguments arguments = fixed;
    arguments.images = launch.addresses.input(0);
    arguments.corners = launch.addresses.input(1);
    arguments.image_numbers = launch.addresses.input<Index>(2);
    arguments.output = launch.addresses.output();
    arguments.fault = Stream::of(launch).fault_channel(launch);
    kernel.launch(launch, arguments);
  }};
}

}  // namespace tenon::cuda
