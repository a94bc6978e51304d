// DepthToSpace (pixel shuffle) and SpaceToDepth.

#include "ops/autodiff/backward.h"
#include "ops/image/image_views.h"

namespace tenon {
namespace {

int64_t block_size(const Inference& inference) {
  const int64_t size = inference.attributes.required<int64_t>("blocksize");
  if (size < 1 || size > 1 << 30 || inference.rank(0) != 4) {
    reject("it needs an input of 4 axes and a positive blocksize, and got {} and {}",
           inference.input(0).description(), size);
  }
  return size;
}

bool has_channels_first(const Attributes& attributes) {
  return image::choice_of(attributes, "mode", {"DCR", "CRD"}) == 1;
}

Dim divided(const Inference& inference, size_t axis, int64_t divisor) {
  const Dim& size = inference.shape(0)[axis];
  if (size.is_constant() && size.value() % divisor != 0) {
    reject("axis {} of {} is no multiple of {}", axis, inference.input(0).description(), divisor);
  }
  return floor_div(size, divisor);
}

void depth_to_space_shape(Inference& inference) {
  has_channels_first(inference.attributes);
  const int64_t block = block_size(inference);
  const Dims& shape = inference.shape(0);
  inference.set_shape(
      {shape[0], divided(inference, 1, block * block), shape[2] * block, shape[3] * block});
}

void space_to_depth_shape(Inference& inference) {
  has_channels_first(inference.attributes);
  const int64_t block = block_size(inference);
  const Dims& shape = inference.shape(0);
  inference.set_shape({shape[0], shape[1] * (block * block), divided(inference, 2, block),
                       divided(inference, 3, block)});
}

/// Both sides are seen as [batch, channels, rows, rows of a block, columns, columns of a block].
/// That only splits axes, so neither is copied for it.
void lower_blocks(Lowering& lowering, bool to_space) {
  Recorder& recorder = lowering.recorder;
  const int64_t block = block_size(lowering.facts);
  const View input = lowering.input(0);
  const AxisOrder order = input.stride(1) == 1 ? channels_last_order(4) : row_major_order(4);
  const View result = recorder.allocate(input.type, lowering.output_shape(), order);
  const View& deep = to_space ? input : result;
  const View& wide = to_space ? result : input;
  const int64_t batch = deep.shape[0];
  const int64_t channels = wide.shape[1];
  const int64_t rows = deep.shape[2];
  const int64_t columns = deep.shape[3];
  const View in_space = try_reshape(wide, {batch, channels, rows, block, columns, block}).value();
  const View in_depth =
      has_channels_first(lowering.attributes())
          ? permute(try_reshape(deep, {batch, channels, block, block, rows, columns}).value(),
                    {0, 1, 4, 2, 5, 3})
          : permute(try_reshape(deep, {batch, block, block, channels, rows, columns}).value(),
                    {0, 3, 4, 1, 5, 2});
  recorder.copy(to_space ? in_depth : in_space, to_space ? in_space : in_depth);
  lowering.results = {result};
}

}  // namespace

constexpr auto depth_to_space_table = std::to_array<Operator>({
    {.name = "DepthToSpace",
     .attributes = "blocksize mode",
     .traits = {.role = Role::movement, .moved_inputs = InputSet::only(0)},
     .shape = depth_to_space_shape,
     .lower = [](Lowering& lowering) { lower_blocks(lowering, true); },
     .gradient = gradient_of_movement},
    {.name = "SpaceToDepth",
     .attributes = "blocksize mode",
     .traits = {.role = Role::movement, .moved_inputs = InputSet::only(0)},
     .shape = space_to_depth_shape,
     .lower = [](Lowering& lowering) { lower_blocks(lowering, false); },
     .gradient = gradient_of_movement},
});
extern constexpr OperatorTable depth_to_space_operators = depth_to_space_table;

}  // namespace tenon
