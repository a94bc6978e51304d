// Reductions over a set of axes.

#include "ops/core/builder.h"
#include "ops/core/lowering.h"

namespace tenon {
namespace {

std::vector<bool> reduced_axes(const Attributes& attributes, const Integers& axes, int64_t rank) {
  std::vector<bool> marks = mark_axes(axes, rank);
  if (axes.empty() && !attributes.flag("noop_with_empty_axes")) {
    marks.flip();
  }
  return marks;
}

void reduce_shape(Inference& inference) {
  const std::optional<Integers> axes = inference.has(1) ? inference.integers(1) : Integers();
  if (!axes) {
    return;
  }
  const std::vector<bool> reduced = reduced_axes(inference.attributes, *axes, inference.rank(0));
  Dims shape;
  for (size_t axis = 0; axis < reduced.size(); ++axis) {
    if (!reduced[axis]) {
      shape.push_back(inference.shape(0)[axis]);
    } else if (inference.attributes.flag("keepdims", true)) {
      shape.emplace_back(1);
    }
  }
  inference.set_shape(std::move(shape));
}

/// The input as [outer, length, inner] when its axes lie in `order`; nothing if a kept axis lies
/// between two reduced ones.
std::optional<Shape> as_three_axes(const Shape& shape, const std::vector<bool>& reduced,
                                   const AxisOrder& order) {
  Shape sizes = {1, 1, 1};
  size_t part = 0;
  for (const int64_t axis : order) {
    if (shape[axis] == 1) {
      continue;
    }
    if (reduced[axis] && part == 2) {
      return std::nullopt;
    }
    if (reduced[axis]) {
      part = 1;
    } else if (part == 1) {
      part = 2;
    }
    sizes[part] *= shape[axis];
  }
  return sizes;
}

void lower_reduce(Lowering& lowering, Reduce::Kind kind) {
  Recorder& recorder = lowering.recorder;
  const View input = lowering.input(0);
  const std::vector<bool> reduced =
      reduced_axes(lowering.attributes(), lowering.integers(1), input.rank());
  AxisOrder order = memory_order(input);
  if (!as_three_axes(input.shape, reduced, order)) {
    std::ranges::sort(order, {},
                      [&](int64_t axis) { return std::pair<bool, int64_t>(reduced[axis], axis); });
  }
  const Shape sizes = as_three_axes(input.shape, reduced, order).value();
  Shape kept_shape = input.shape;
  for (size_t axis = 0; axis < reduced.size(); ++axis) {
    kept_shape[axis] = reduced[axis] ? 1 : kept_shape[axis];
  }
  const View source = reinterpret(recorder.dense(input, order), sizes);
  const View result = recorder.allocate(input.type, kept_shape, order);
  recorder.emit(Reduce{kind}, {source}, reinterpret(result, {sizes[0], sizes[2]}));
  lowering.results = {recorder.reshape(result, lowering.output_shape())};
}

template <Reduce::Kind Kind>
constexpr Operator reduction(std::string_view name, Accepts accepts) {
  return {.name = name,
          .max_inputs = 2,
          .attributes = "axes keepdims noop_with_empty_axes",
          .accepts = accepts,
          .shape_inputs = 0b10,
          .import = [](Import& node) { node.move_to_input("axes", 1); },
          .shape = reduce_shape,
          .lower = [](Lowering& lowering) { lower_reduce(lowering, Kind); }};
}

constexpr auto operators = std::to_array<Operator>({
    reduction<Reduce::Kind::sum>("ReduceSum", Accepts::numbers),
    reduction<Reduce::Kind::mean>("ReduceMean", Accepts::numbers),
    reduction<Reduce::Kind::product>("ReduceProd", Accepts::numbers),
    reduction<Reduce::Kind::minimum>("ReduceMin", Accepts::anything),
    reduction<Reduce::Kind::maximum>("ReduceMax", Accepts::anything),
});

}  // namespace

std::span<const Operator> reduce_operators() {
  return operators;
}

}  // namespace tenon
