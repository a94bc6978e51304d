// Operators that give the same elements another shape or order. They lower to views.

#include "ops/autodiff/backward.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

/// If `shape` is an image that only joins the axes of `view` that lie last in memory, as its
/// channels, how many those are. Otherwise 0.
int64_t shuffled_channel_axes(const View& view, const Shape& shape) {
  const int64_t sides = std::ssize(shape) - 2;
  const int64_t axes = view.rank() - 1 - sides;
  if (sides < 2 || axes < 2 || view.size() == 0 || view.shape[0] != shape[0] ||
      !std::equal(shape.begin() + 2, shape.end(), view.shape.end() - sides)) {
    return 0;
  }
  const auto channels = std::span(view.strides).subspan(1, axes);
  return std::ranges::count(channels, 1) > 0 && view.stride(-1) > 1 ? axes : 0;
}

/// For the operators that keep the elements in their order.
void set_regrouped_shape(Inference& inference, Dims shape) {
  inference.set_shape(std::move(shape));
  inference.set_elements(inference.elements(0));
}

void lower_regroup(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  View input = lowering.input(0);
  const Shape shape = lowering.output_shape();
  // A channel shuffle leaves its image channels-last, unless its copy can join another step.
  if (const int64_t axes = shuffled_channel_axes(input, shape);
      axes > 0 && !recorder.capabilities().fuses_regions && !try_reshape(input, shape)) {
    AxisOrder order = row_major_order(input.rank());
    std::rotate(order.begin() + 1, order.begin() + 1 + axes, order.end());
    input = recorder.dense(input, order);
  }
  lowering.results = {recorder.reshape(input, shape)};
}

void reshape_shape(Inference& inference) {
  const std::optional<Dims> asked = inference.sizes(1);
  if (!asked) {
    return;
  }
  const Dims& input = inference.shape(0);
  const auto refuse = [&] {
    reject("cannot reshape {} to {}", inference.input(0).description(), to_string(*asked));
  };
  const bool zero_copies = !inference.attributes.flag("allowzero");
  Dims shape = *asked;
  std::optional<size_t> inferred_axis;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Dim& size = shape[axis];
    if (size == -1 && !inferred_axis) {
      inferred_axis = axis;
      size = 1;
    } else if (!size.is_nonnegative()) {
      if (size.is_constant()) {
        refuse();
      }
      size = Dim::unknown_size();
    } else if (zero_copies && axis < input.size()) {
      size = unless_zero(size, input[axis]);
    } else if (zero_copies && size == 0) {
      refuse();
    }
  }
  if (inferred_axis) {
    if (product(shape) == 0) {
      refuse();
    }
    shape[*inferred_axis] = floor_div(product(input), product(shape));
  }
  if (known_to_differ(product(input), product(shape))) {
    refuse();
  }
  set_regrouped_shape(inference, std::move(shape));
}

void flatten_shape(Inference& inference) {
  const std::span<const Dim> input = inference.shape(0);
  const int64_t rank = inference.rank(0);
  const int64_t asked = inference.attributes.integer("axis", 1);
  const int64_t axis = asked == rank ? rank : resolve_axis(asked, rank);
  set_regrouped_shape(inference, {product(input.first(axis)), product(input.subspan(axis))});
}

void squeeze_shape(Inference& inference) {
  const Dims& input = inference.shape(0);
  const std::optional<Integers> axes = inference.has(1) ? inference.integers(1) : Integers();
  // With no axes it drops every axis of size 1, so the rank depends on all the sizes.
  if (!axes || (axes->empty() && !as_constants(input))) {
    return;
  }
  const std::vector<bool> named = mark_axes(*axes, inference.rank(0));
  Dims shape;
  for (size_t axis = 0; axis < input.size(); ++axis) {
    if (named[axis] && known_to_differ(input[axis], 1)) {
      reject("cannot squeeze axis {} of {}", axis, inference.input(0).description());
    }
    if (axes->empty() ? input[axis] != 1 : !named[axis]) {
      shape.push_back(input[axis]);
    }
  }
  set_regrouped_shape(inference, std::move(shape));
}

void unsqueeze_shape(Inference& inference) {
  const std::optional<Integers> axes = inference.integers(1);
  if (!axes) {
    return;
  }
  auto next = inference.shape(0).begin();
  Dims shape;
  for (const bool is_new : mark_axes(*axes, inference.rank(0) + std::ssize(*axes))) {
    shape.push_back(is_new ? Dim(1) : *next++);
  }
  set_regrouped_shape(inference, std::move(shape));
}

void import_transpose(Import& node) {
  const int64_t rank = node.inputs[0]->fact.rank();
  // Spelled out where it can be, so that rewrites can read it.
  if (!node.attributes.has("perm") && rank >= 0) {
    const AxisOrder forward = row_major_order(rank);
    node.attributes.set("perm", Integers(forward.rbegin(), forward.rend()));
  }
}

AxisOrder permutation_of(const Attributes& attributes, int64_t rank) {
  const AxisOrder forward = row_major_order(rank);
  AxisOrder order = attributes.integers("perm", {forward.rbegin(), forward.rend()});
  if (!std::ranges::is_permutation(order, forward)) {
    reject("perm {} is not an order of {} axes", to_string(order), rank);
  }
  return order;
}

void transpose_shape(Inference& inference) {
  Dims shape;
  for (const int64_t axis : permutation_of(inference.attributes, inference.rank(0))) {
    shape.push_back(inference.shape(0)[axis]);
  }
  inference.set_shape(std::move(shape));
}

void lower_transpose(Lowering& lowering) {
  const View input = lowering.input(0);
  lowering.results = {permute(input, permutation_of(lowering.attributes(), input.rank()))};
}

void expand_shape(Inference& inference) {
  if (const std::optional<Dims> asked = inference.sizes(1)) {
    inference.set_shape(broadcast_shapes(inference.shape(0), *asked));
  }
}

void lower_expand(Lowering& lowering) {
  lowering.results = {broadcast_to(lowering.input(0), lowering.output_shape())};
}

void import_axes(Import& node) {
  node.move_to_input("axes", 1);
}

void regroup_gradient(Backward& backward) {
  backward.results[0] = reshape_like(backward.builder, backward.gradient(), backward.input(0));
}

void transpose_gradient(Backward& backward) {
  const AxisOrder order = permutation_of(backward.attributes(), backward.rank(0));
  AxisOrder inverse = row_major_order(std::ssize(order));
  std::ranges::sort(inverse, {}, [&](int64_t axis) { return order[axis]; });
  backward.results[0] = backward.add("Transpose", {backward.gradient()}, {{"perm", inverse}});
}

void expand_gradient(Backward& backward) {
  backward.results[0] = backward.sum_like(backward.gradient(), backward.input(0));
}

}  // namespace

constexpr auto reshape_table = std::to_array<Operator>({
    {.name = "Reshape",
     .max_inputs = 2,
     .attributes = "allowzero shape consumed_inputs",
     .shape_inputs = 0b10,
     .traits = view_traits,
     .import = [](Import& node) { node.move_to_input("shape", 1); },
     .shape = reshape_shape,
     .lower = lower_regroup,
     .gradient = regroup_gradient},
    {.name = "Flatten",
     .attributes = "axis",
     .traits = view_traits,
     .shape = flatten_shape,
     .lower = lower_regroup,
     .gradient = regroup_gradient},
    {.name = "Squeeze",
     .max_inputs = 2,
     .attributes = "axes",
     .shape_inputs = 0b10,
     .traits = view_traits,
     .import = import_axes,
     .shape = squeeze_shape,
     .lower = lower_regroup,
     .gradient = regroup_gradient},
    {.name = "Unsqueeze",
     .max_inputs = 2,
     .attributes = "axes",
     .shape_inputs = 0b10,
     .traits = view_traits,
     .import = import_axes,
     .shape = unsqueeze_shape,
     .lower = lower_regroup,
     .gradient = regroup_gradient},
    {.name = "Transpose",
     .attributes = "perm",
     .traits = view_traits,
     .import = import_transpose,
     .shape = transpose_shape,
     .lower = lower_transpose,
     .gradient = transpose_gradient},
    {.name = "Expand",
     .min_inputs = 2,
     .max_inputs = 2,
     .shape_inputs = 0b10,
     .traits = {.role = Role::view},
     .shape = expand_shape,
     .lower = lower_expand,
     .gradient = expand_gradient},
});
extern constexpr OperatorTable reshape_operators = reshape_table;

}  // namespace tenon
