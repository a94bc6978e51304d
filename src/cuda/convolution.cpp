// Convolution on tensor cores, as an implicit matmul. windows.cpp has the other ways.

#include "cuda/convolution.h"

#include "base/error.h"
#include "cuda/grids.h"
#include "cuda/movement.h"
#include "cuda/packing.h"
#include "cuda/steps.h"
#include "cuda/tiled_product.h"
#include "primitives/window.h"

namespace tenon::cuda {
namespace {

/// The kernels count pixels, and add a window's span to a position, in 32 bits.
int narrowed(int64_t size) {
  return narrowed_under(int64_t{1} << 30, size);
}

TiledProduct product_of(const Convolution& convolution, const Operation& operation) {
  const Layout& input = operation.inputs[0];
  const Layout& output = operation.output();
  const Window& window = convolution.window;
  ProductShape shape{narrowed(output.size() / output.extent(-1)),
                     narrowed(output.extent(-1) / convolution.groups),
                     narrowed(padded_channels(output.type, input.extent(-1) / convolution.groups)),
                     narrowed(tap_count(window)),
                     narrowed(convolution.groups),
                     {}};
  narrowed(int64_t{shape.channels.value} * std::max(shape.taps, shape.groups));
  bool is_pointwise = true;
  for (size_t axis = 0; axis < window.size(); ++axis) {
    const WindowAxis& along = window[axis];
    narrowed(along.span());
    narrowed(input.shape[axis + 1] + along.pad_end);
    shape.axes[max_product_axes - window.size() + axis] = {narrowed(input.shape[axis + 1]),
                                                           narrowed(output.shape[axis + 1]),
                                                           narrowed(along.size),
                                                           narrowed(along.stride),
                                                           narrowed(along.dilation),
                                                           narrowed(along.pad_begin)};
    is_pointwise = is_pointwise && along.size == 1 && along.stride == 1 && along.pad_begin == 0 &&
                   along.pad_end == 0;
  }
  return {output.type, shape, convolution.epilogue, is_pointwise ? shape.channels.value : 0,
          alignment_of_results(operation)};
}

bool needs_padding(const Convolution& convolution, const Layout& input) {
  const int64_t channels = input.extent(-1) / convolution.groups;
  return input.size() > 0 &&
         (padded_channels(input.type, channels) != channels || input.alignment < 16);
}

/// `copy` is null, or makes the input and is left out.
Step prepare_tiled(const Gpu& gpu, const Convolution& convolution, const Operation& operation,
                   const Operation* copy) {
  const Layout& input = operation.inputs[0];
  const TiledProduct product = product_of(convolution, operation);
  ProductRun run = input.size() > 0 ? prepare_hopper_product(gpu, product) : ProductRun();
  if (!run) {
    run = prepare_warp_product(gpu, product);
  }
  if (!needs_padding(convolution, input)) {
    return {
        [run](const Launch& launch) { run(launch, launch.addresses, launch.addresses.input(0)); }};
  }
  const int64_t channels = input.extent(-1) / convolution.groups;
  const Padding padding(gpu,
                        copy != nullptr
                            ? copy->inputs[0]
                            : Layout::row_major(input.type, {input.size() / channels, channels}),
                        product.shape.channels.value);
  const auto pad_and_run = [run, padding, copy, &operation](const Launch& launch) {
    padding.run(launch, launch.addresses.input(0), launch.scratch);
    run(launch,
        copy == nullptr ? launch.addresses : addresses_after(*copy, operation, launch.addresses),
        launch.scratch);
  };
  return {.run = pad_and_run,
          .scratch_bytes = padding.output_bytes(),
          .operation_count = copy == nullptr ? 1U : 2U};
}

}  // namespace

std::optional<Step> join_convolution(const Gpu& gpu, std::span<const Link> chain) {
  if (chain.size() < 2 || chain[0].has_other_readers || chain[1].input != 0) {
    return std::nullopt;
  }
  const Operation& copy = *chain[0].operation;
  const Operation& operation = *chain[1].operation;
  const auto* convolution = std::get_if<Convolution>(&operation.primitive);
  if (!std::holds_alternative<Copy>(copy.primitive) || convolution == nullptr ||
      operation.inputs[1].packing != by_column ||
      !needs_padding(*convolution, operation.inputs[0]) ||
      copy.output().extent(-1) != operation.inputs[0].extent(-1) / convolution->groups) {
    return std::nullopt;
  }
  return prepare_tiled(gpu, *convolution, operation, &copy);
}

Step prepare(const Gpu& gpu, const Convolution& convolution, const Operation& operation) {
  return operation.inputs[1].packing == by_column
             ? prepare_tiled(gpu, convolution, operation, nullptr)
             : prepare_plain_convolution(gpu, convolution, operation);
}

}  // namespace tenon::cuda
