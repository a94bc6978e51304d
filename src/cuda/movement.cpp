#include "cuda/steps.h"

namespace tenon::cuda {

ElementType moved_as(ElementType type) {
  switch (size_of(type)) {
    case 1:
      return ElementType::uint8;
    case 2:
      return ElementType::uint16;
    case 4:
      return ElementType::uint32;
    case 8:
      return ElementType::uint64;
    default:
      return ElementType::complex128;
  }
}

Step prepare(const Gpu& gpu, const Copy& /*copy*/, const Operation& operation) {
  const Layout& output = operation.output();
  // It is loaded in any case, since another shape may need it.
  const Kernel kernel(gpu.card, "movement.cu", moved_as(output.type), "copy", output.size());
  if (output.is_row_major() && operation.inputs[0].is_row_major()) {
    return {[bytes = output.size() * width_of(output.type)](const Launch& launch) {
      launch.queue.copy(launch.addresses.input(0), launch.addresses.output(), bytes);
    }};
  }
  const CopyArguments fixed{extents_of(output.shape), strided(operation.inputs[0].strides),
                            strided(output.strides)};
  return {[=](const Launch& launch) {
    CopyArguments arguments = fixed;
    arguments.input.data = launch.addresses.inputs[0];
    arguments.output.data = launch.addresses.output();
    kernel.launch(launch, arguments);
  }};
}

Step prepare(const Gpu& gpu, const Gather& gather, const Operation& operation) {
  const Layout& output = operation.output();
  Shape sizes;
  for (const Gather::IndexedAxis& axis : gather.axes) {
    sizes.push_back(axis.size);
  }
  GatherArguments fixed{};
  fixed.extents = extents_of(output.shape);
  fixed.data = strided(operation.inputs[0].strides);
  fixed.indices = strided(operation.inputs[1].strides);
  fixed.indexed = extents_of(sizes);
  std::ranges::transform(gather.axes, fixed.indexed_strides, &Gather::IndexedAxis::stride);
  fixed.index_stride = gather.index_stride;
  fixed.wide_indices = operation.inputs[1].type == ElementType::int64;
  const Kernel kernel(gpu.card, "movement.cu", moved_as(output.type), "gather", output.size());
  return {[=](const Launch& launch) {
    GatherArguments arguments = fixed;
    arguments.data.data = launch.addresses.inputs[0];
    arguments.indices.data = launch.addresses.inputs[1];
    arguments.output = launch.addresses.output();
    arguments.fault = Stream::of(launch).fault_channel(launch);
    kernel.launch(launch, arguments);
  }};
}

}  // namespace tenon::cuda
