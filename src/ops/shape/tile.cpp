#include "ops/autodiff/backward.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

/// In opset 1 it repeated one axis, and the count and the axis had the data's type.
void import_tile(Import& node) {
  if (node.input(2) == nullptr) {
    return;
  }
  if (node.opset >= 6) {
    reject("it has 3 inputs, and takes 2");
  }
  Builder& builder = node.builder;
  const auto as_list = [&](Value* number) {
    return builder.add("Reshape",
                       {builder.cast(number, ElementType::int64), builder.integers({1})});
  };
  Value* rank = builder.add("Shape", {builder.add("Shape", {node.inputs[0]})});
  Value* ones = builder.add("Expand", {builder.integers({1}), rank});
  Value* axis = as_list(node.inputs[2]);
  node.inputs = {node.inputs[0],
                 builder.add("ScatterElements", {ones, axis, as_list(node.inputs[1])})};
}

void tile_shape(Inference& inference) {
  Dims shape = inference.shape(0);
  const std::optional<Dims> repeats = inference.sizes(1);
  const auto is_negative = [](const Dim& count) {
    return count.is_constant() && count.value() < 0;
  };
  if (repeats && (repeats->size() != shape.size() || std::ranges::any_of(*repeats, is_negative))) {
    reject("cannot repeat {} {} times", inference.input(0).description(), to_string(*repeats));
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = repeats ? shape[axis] * (*repeats)[axis] : Dim::unknown_size();
  }
  inference.set_shape(std::move(shape));
}

/// A broadcast axis goes before each axis, and the two merge.
View tile(Recorder& recorder, const View& input, const Integers& repeats) {
  Shape shape = input.shape;
  View tiled{{input.type}, input.buffer, input.offset};
  for (int64_t axis = 0; axis < input.rank(); ++axis) {
    tiled.shape.insert(tiled.shape.end(), {repeats[axis], input.shape[axis]});
    tiled.strides.insert(tiled.strides.end(), {0, input.strides[axis]});
    shape[axis] *= repeats[axis];
  }
  return recorder.reshape(tiled, shape);
}

void lower_tile(Lowering& lowering) {
  View input = lowering.input(0);
  Integers repeats = lowering.integers(1);
  // A CPU copies long runs much faster than short ones, so short ones grow first, axis by axis.
  constexpr int64_t long_run = 64;
  for (int64_t axis = input.rank() - 1;
       axis > 0 && lowering.recorder.capabilities().shares_host_memory; --axis) {
    const bool has_more = element_count(std::span(repeats).first(axis)) > 1;
    if (has_more && repeats[axis] > 1 &&
        element_count(std::span(input.shape).subspan(axis)) < long_run) {
      Integers own(repeats.size(), 1);
      std::swap(own[axis], repeats[axis]);
      input = tile(lowering.recorder, input, own);
    }
  }
  lowering.results = {tile(lowering.recorder, input, repeats)};
}

}  // namespace

constexpr auto tile_table = std::to_array<Operator>({
    {.name = "Tile",
     .min_inputs = 2,
     .max_inputs = 3,
     .shape_inputs = 0b10,
     .traits = {.role = Role::movement, .moved_inputs = InputSet::only(0)},
     .import = import_tile,
     .shape = tile_shape,
     .lower = lower_tile,
     .gradient = gradient_of_movement},
});
extern constexpr OperatorTable tile_operators = tile_table;

}  // namespace tenon
