#include "cuda/indexing/copy_gather.h"

#include "cuda/device/steps.h"
#include "cuda/elementwise/maps.h"

namespace tenon::cuda {
namespace {

/// A shorter side would leave most of a tile empty.
constexpr int64_t least_transposed_side = 12;
/// In a shorter one, too many of the stores would span two rows.
constexpr int64_t least_ragged_row = 256;

Kernel moving_kernel(const Gpu& gpu, ElementType type, const char* name, int64_t threads) {
  return {gpu.device, "cuda/indexing/copy_gather.cu", moved_as(type), name, threads};
}

int64_t wide_lanes(ElementType type) {
  return 16 / width_of(type);
}

/// Nothing unless the copy turns matrices that are worth a tile, and neither side has whole lanes.
std::optional<Step> prepare_transpose(const Gpu& gpu, Layout input, Layout output) {
  const int64_t last = output.rank() - 1;
  const int64_t axis = std::ranges::find(input.strides, 1) - input.strides.begin();
  if (axis >= last || output.strides[last] != 1 ||
      std::min(output.shape[axis], output.shape[last]) < least_transposed_side ||
      output.shape[axis] % wide_lanes(output.type) == 0 ||
      output.shape[last] % wide_lanes(output.type) == 0) {
    return std::nullopt;
  }
  TransposeArguments fixed{
      {}, output.shape[axis], output.shape[last], output.strides[axis], input.strides[last]};
  for (Layout* layout : {&input, &output}) {
    layout->shape[axis] = 1;
    layout->shape[last] = 1;
  }
  merge_axes({&input, &output});
  fixed.batch = {extents_of(output.shape), strided(input.strides), strided(output.strides)};
  const int64_t tiles = output.size() * ceil_div(fixed.rows, transposed_tile) *
                        ceil_div(fixed.columns, transposed_tile);
  const Kernel kernel = moving_kernel(gpu, output.type, "transpose", tiles * block_threads);
  return Step{[=](const Launch& launch) {
    TransposeArguments arguments = fixed;
    arguments.batch.input.data = launch.addresses.inputs[0].pointer();
    arguments.batch.output.data = launch.addresses.output();
    kernel.launch(launch, arguments);
  }};
}

/// No position or offset of a Gather is larger.
int64_t reach_of(const Gather& gather, const Operation& operation) {
  int64_t reach = operation.output().size();
  for (const Gather::IndexedAxis& axis : gather.axes) {
    reach += axis.size * std::abs(axis.stride) + std::abs(gather.index_stride);
  }
  for (const Layout& input : operation.inputs) {
    for (int64_t axis = 0; axis < input.rank(); ++axis) {
      reach += (input.shape[axis] - 1) * std::abs(input.strides[axis]);
    }
  }
  return reach;
}

}  // namespace

Padding::Padding(const Gpu& gpu, const Layout& input, int64_t padded_length)
    : arguments_{{}, strided(input.strides), nullptr, input.extent(-1)},
      bytes_(input.size() / input.extent(-1) * padded_length * width_of(input.type)),
      kernel_(moving_kernel(gpu, input.type, "pad", bytes_ / padded_piece_bytes)) {
  Shape shape = input.shape;
  shape.back() = padded_length;
  arguments_.extents = extents_of(shape);
}

void Padding::run(const Launch& launch, const void* input, void* output) const {
  PadArguments arguments = arguments_;
  arguments.input.data = const_cast<void*>(input);
  arguments.output = output;
  kernel_.launch(launch, arguments);
}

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

std::optional<Step> prepare_ragged_copy(const Gpu& gpu, const Operation& operation) {
  const Layout& output = operation.output();
  const int64_t lanes = wide_lanes(output.type);
  // Either kernel may serve the next shape.
  const Kernel kernel =
      moving_kernel(gpu, output.type, "close_gaps", ceil_div(output.size(), lanes));
  prepare_maps(gpu, std::array{&operation});
  if (std::optional<Step> step = prepare_transpose(gpu, operation.inputs[0], output)) {
    return step;
  }
  if (output.rank() != 2 || !output.is_row_major() || operation.inputs[0].strides[1] != 1 ||
      output.shape[1] % lanes == 0 || output.shape[1] < least_ragged_row) {
    return std::nullopt;
  }
  const CopyArguments fixed{extents_of(output.shape), strided(operation.inputs[0].strides),
                            strided(output.strides)};
  return Step{[=](const Launch& launch) {
    CopyArguments arguments = fixed;
    arguments.input.data = launch.addresses.inputs[0].pointer();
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
  fixed.has_small_offsets = reach_of(gather, operation) <= max_small_count;
  const int64_t lanes = wide_lanes(output.type);
  fixed.is_wide = operation.inputs[1].stride(-1) == 0 && output.extent(-1) % lanes == 0;
  const Kernel kernel = moving_kernel(
      gpu, output.type, "gather", ceil_div(output.size(), fixed.is_wide ? lanes : gathered_items));
  return {[=](const Launch& launch) {
    GatherArguments arguments = fixed;
    arguments.data.data = launch.addresses.inputs[0].pointer();
    arguments.indices.data = launch.addresses.inputs[1].pointer();
    arguments.output = launch.addresses.output();
    arguments.fault = Stream::of(launch).fault_channel(launch);
    kernel.launch(launch, arguments);
  }};
}

}  // namespace tenon::cuda
