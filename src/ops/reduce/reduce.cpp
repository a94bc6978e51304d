// Reductions over a set of axes.

#include "ops/autodiff/backward.h"
#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"

namespace tenon {
namespace {

std::vector<bool> reduced_axes(const Attributes& attributes, const Integers& axes, int64_t rank) {
  std::vector<bool> marks(rank);
  // An axis may be named twice.
  for (const int64_t axis : axes) {
    marks[resolve_axis(axis, rank)] = true;
  }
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

/// The reduced axes that lie together, last in memory.
std::vector<bool> innermost_of(std::vector<bool> reduced, const Shape& shape,
                               const AxisOrder& order) {
  for (const int64_t axis : order) {
    reduced[axis] = reduced[axis] && as_three_axes(shape, reduced, order);
  }
  return reduced;
}

/// The reduced axes stay, with a size of 1.
View reduce_axes(Recorder& recorder, Reduce::Kind kind, View input,
                 const std::vector<bool>& reduced) {
  AxisOrder order = memory_order(input);
  // A second step costs less than a transposition, where it loses no digits.
  const bool takes_steps = !recorder.capabilities().fuses_regions && input.size() > 0 &&
                           kind != Reduce::Kind::product &&
                           (input.type == ElementType::float32 ||
                            input.type == ElementType::float64 || opcode_of(kind) != Opcode::add);
  while (takes_steps && !as_three_axes(input.shape, reduced, order)) {
    input = reduce_axes(recorder, kind, input, innermost_of(reduced, input.shape, order));
  }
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
  View result = recorder.allocate(input.type, kept_shape, order);
  recorder.emit(Reduce{kind}, {source}, reinterpret(result, {sizes[0], sizes[2]}));
  return result;
}

void lower_reduce(Lowering& lowering, Reduce::Kind kind) {
  const View input = lowering.input(0);
  const View result =
      reduce_axes(lowering.recorder, kind, input,
                  reduced_axes(lowering.attributes(), lowering.integers(1), input.rank()));
  lowering.results = {lowering.recorder.reshape(result, lowering.output_shape())};
}

/// A result or its gradient, with the reduced axes back in place.
Value* with_all_axes(const Backward& backward, Value* reduced) {
  Value* axes = backward.input(1);
  const bool has_them = axes == nullptr || backward.attributes().flag("keepdims", true);
  return has_them ? reduced : backward.add("Unsqueeze", {reduced, axes});
}

/// Over the node's axes, which stay in place.
Value* reduce_alike(const Backward& backward, std::string_view name, Value* value) {
  Attributes attributes = backward.attributes();
  attributes.erase("keepdims");
  return backward.add(name, {value, backward.input(1)}, attributes);
}

/// For each element, the product of all the others. It never divides by 0.
Value* product_of_others(const Backward& backward) {
  Value* x = backward.input(0);
  Value* zero = backward.number(0, x);
  Value* is_zero = backward.add("Equal", {x, zero});
  Value* own_zeros = backward.builder.cast(is_zero, ElementType::int64);
  Value* factors = backward.add("Where", {is_zero, backward.number(1, x), x});
  Value* others = backward.add("Div", {reduce_alike(backward, "ReduceProd", factors), factors});
  Value* has_no_other_zero =
      backward.add("Equal", {reduce_alike(backward, "ReduceSum", own_zeros), own_zeros});
  return backward.add("Where", {has_no_other_zero, others, zero});
}

/// Elements that tie for the extreme share its gradient.
Value* share_among_extremes(const Backward& backward, Value* gradient) {
  Value* x = backward.input(0);
  Value* is_extreme = backward.add("Equal", {x, with_all_axes(backward, backward.node.output())});
  Value* ties =
      reduce_alike(backward, "ReduceSum", backward.builder.cast(is_extreme, x->fact.type));
  return backward.add("Where",
                      {is_extreme, backward.add("Div", {gradient, ties}), backward.number(0, x)});
}

Value* divide_by_count(const Backward& backward, Value* gradient) {
  Builder& builder = backward.builder;
  const ElementType type = gradient->fact.type;
  Value* count = backward.add("Div", {backward.add("Size", {backward.input(0)}),
                                      backward.add("Size", {backward.node.output()})});
  Value* quotient = backward.add(
      "Div", {builder.cast(gradient, working_type(type)), builder.cast(count, working_type(type))});
  return builder.cast(quotient, type);
}

void reduce_gradient(Backward& backward, Reduce::Kind kind) {
  Value* gradient = with_all_axes(backward, backward.gradient());
  if (kind == Reduce::Kind::mean) {
    gradient = divide_by_count(backward, gradient);
  } else if (kind == Reduce::Kind::product) {
    gradient = backward.add("Mul", {gradient, product_of_others(backward)});
  } else if (kind != Reduce::Kind::sum) {
    gradient = share_among_extremes(backward, gradient);
  }
  backward.results[0] = expand_like(backward.builder, gradient, backward.input(0));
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
          .lower = [](Lowering& lowering) { lower_reduce(lowering, Kind); },
          .gradient = [](Backward& backward) { reduce_gradient(backward, Kind); }};
}

bool is_short_sum(const Node& node) {
  // A sum of this many terms is no more likely to overflow than a chain of residuals is.
  constexpr int64_t most_modest_terms = 16;
  const std::optional<Dims>& terms = node.inputs[0]->fact.shape;
  const Value* axes = node.input(1);
  const std::optional<Integers> listed = axes == nullptr ? std::nullopt : axes->fact.integers();
  if (!terms || terms->empty() || !listed || listed->empty()) {
    return false;
  }
  Dim count = 1;
  for (const int64_t axis : *listed) {
    count = count * (*terms)[axis < 0 ? axis + std::ssize(*terms) : axis];
  }
  return count.is_constant() && count.value() <= most_modest_terms;
}

void refine_sum(const Node& node, Traits& traits) {
  traits.growth = is_short_sum(node) ? Growth::steady : Growth::grows;
}

}  // namespace

constexpr auto reduce_table = std::to_array<Operator>({
    reduction<Reduce::Kind::sum>("ReduceSum", Accepts::numbers)
        .with({.role = Role::arithmetic}, refine_sum),
    reduction<Reduce::Kind::mean>("ReduceMean", Accepts::numbers)
        .with({.role = Role::arithmetic, .widening = Widening::always}),
    reduction<Reduce::Kind::product>("ReduceProd", Accepts::numbers)
        .with({.growth = Growth::grows}),
    reduction<Reduce::Kind::minimum>("ReduceMin", Accepts::anything).with({.role = Role::movement}),
    reduction<Reduce::Kind::maximum>("ReduceMax", Accepts::anything).with({.role = Role::movement}),
});
extern constexpr OperatorTable reduce_operators = reduce_table;

}  // namespace tenon
