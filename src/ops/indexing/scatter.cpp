// Operators that update a copy of their data at given indices.

#include "base/text/text.h"
#include "ops/autodiff/backward.h"
#include "ops/framework/expectations.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

using Kind = Scatter::Kind;

Kind kind_of(const Attributes& attributes) {
  constexpr auto names =
      std::to_array<std::string_view>({"none", "add", "mean", "mul", "min", "max"});
  const std::string name = attributes.text("reduction", "none");
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    reject("reduction is {}; it must be none, add, mul, max, min or mean", in_quotes(name));
  }
  return static_cast<Kind>(found - names.begin());
}

ElementType scattered_type(const Inference& inference) {
  const ElementType type = inference.input(0).type;
  const ElementType index_type = inference.input(1).type;
  if (index_type != ElementType::int32 && index_type != ElementType::int64) {
    reject("its indices must be int32 or int64, not {}; add a Cast", name_of(index_type));
  }
  require_one_type(type, inference.input(2).type);
  const Kind kind = kind_of(inference.attributes);
  const bool is_logic = type == ElementType::boolean && kind != Kind::mean;
  const bool is_algebra = is_complex(type) && (kind == Kind::sum || kind == Kind::product);
  if (kind != Kind::replace && !is_float(type) && !is_integer(type) && !is_logic && !is_algebra) {
    reject("its reduction is not defined for {}", name_of(type));
  }
  return type;
}

[[noreturn]] void reject_shapes(const Inference& inference) {
  reject("updates of shape {} at indices of shape {} do not fit {}", to_string(inference.shape(2)),
         to_string(inference.shape(1)), inference.input(0).description());
}

/// `scatter` and `indices` come with the strides that lay them over the updates.
void emit_scatter(Lowering& lowering, Scatter scatter, View indices) {
  Recorder& recorder = lowering.recorder;
  View updates = lowering.input(2);
  const View data = lowering.input(0);
  if (updates.size() == 0) {
    lowering.results = {data};
    return;
  }
  const View result = recorder.allocate(data.type, data.shape);
  recorder.copy(data, result);
  Layout targets{data.type, updates.shape, scatter.strides};
  indices.shape = updates.shape;
  merge_axes({&updates, &indices, &targets});
  scatter.kind = kind_of(lowering.attributes());
  scatter.strides = targets.strides;
  recorder.emit(std::move(scatter), {updates, indices}, reinterpret(result, {result.size()}));
  lowering.results = {result};
}

void scatter_elements_shape(Inference& inference) {
  const Dims& data = inference.shape(0);
  const Dims& indices = inference.shape(1);
  const int64_t indexed_axis = axis_of(inference, 0);
  bool fits = data.size() == indices.size() && may_be_equal(indices, inference.shape(2));
  for (int64_t axis = 0; fits && axis < std::ssize(data); ++axis) {
    const Dim capacity = data[axis] - indices[axis];
    fits = axis == indexed_axis || !capacity.is_constant() || capacity.value() >= 0;
  }
  if (!fits) {
    reject_shapes(inference);
  }
  same_shape(inference);
}

void lower_scatter_elements(Lowering& lowering) {
  const int64_t axis = axis_of(lowering.facts, 0);
  const Layout output = Layout::row_major(lowering.output_type(), lowering.output_shape());
  Scatter scatter{.strides = output.strides, .axes = {{output.shape[axis], output.strides[axis]}}};
  scatter.strides[axis] = 0;
  emit_scatter(lowering, std::move(scatter), lowering.input(1));
}

void scatter_nd_shape(Inference& inference) {
  const Dims& data = inference.shape(0);
  const Dims& indices = inference.shape(1);
  // The ranks alone say how many indices a tuple must have.
  const int64_t tuple = inference.rank(0) + inference.rank(1) - 1 - inference.rank(2);
  if (indices.empty() || tuple < 0 || tuple > inference.rank(0) ||
      known_to_differ(indices.back(), tuple)) {
    reject_shapes(inference);
  }
  Dims updates(indices.begin(), indices.end() - 1);
  updates.insert(updates.end(), data.begin() + tuple, data.end());
  if (!may_be_equal(updates, inference.shape(2))) {
    reject_shapes(inference);
  }
  same_shape(inference);
}

void lower_scatter_nd(Lowering& lowering) {
  const Layout output = Layout::row_major(lowering.output_type(), lowering.output_shape());
  View indices = lowering.input(1);
  Scatter scatter{.strides = Shape(indices.rank() - 1), .index_stride = indices.stride(-1)};
  for (int64_t axis = 0; axis < output.rank(); ++axis) {
    if (axis < indices.extent(-1)) {
      scatter.axes.push_back({output.shape[axis], output.strides[axis]});
    } else {
      scatter.strides.push_back(output.strides[axis]);
    }
  }
  indices.strides.pop_back();
  indices.strides.resize(scatter.strides.size());
  emit_scatter(lowering, std::move(scatter), indices);
}

void scatter_gradient(Backward& backward) {
  const Kind kind = kind_of(backward.attributes());
  if (kind != Kind::replace && kind != Kind::sum) {
    lack_gradient("with reduction " + backward.attributes().text("reduction", ""));
  }
  const std::string_view name = backward.node.op->name;
  Value* indices = backward.input(1);
  Value* updates = backward.input(2);
  const auto scatter = [&](Value* data, Value* values) {
    return backward.add(name, {data, indices, values}, backward.attributes());
  };
  const auto gather = [&](Value* data) {
    return backward.add(name == "ScatterND" ? "GatherND" : "GatherElements", {data, indices},
                        {{"axis", backward.attributes().integer("axis", 0)}});
  };
  backward.results = {backward.gradient(), nullptr, gather(backward.gradient())};
  if (kind == Kind::replace) {
    backward.results[0] = scatter(backward.gradient(), backward.zeros_like(updates));
    // Of the updates that meet, only the last one shows.
    Value* numbers = number_elements(backward.builder, updates);
    Value* blank = expand_like(backward.builder, backward.number(0, numbers), backward.input(0));
    Value* shows = backward.add("Equal", {gather(scatter(blank, numbers)), numbers});
    backward.results[2] =
        backward.add("Where", {shows, backward.results[2], backward.number(0, updates)});
  }
}

constexpr Operator scatter_operator(std::string_view name, std::string_view attributes,
                                    void (*shape)(Inference&), void (*lower)(Lowering&)) {
  return {.name = name,
          .min_inputs = 3,
          .max_inputs = 3,
          .attributes = attributes,
          .type = scattered_type,
          .shape = shape,
          .lower = lower,
          .gradient = scatter_gradient};
}

void refine_scatter(const Node& node, Traits& traits) {
  const bool only_moves = node.attributes.text("reduction", "none") == "none";
  traits.role = only_moves ? Role::movement : Role::none;
}

}  // namespace

constexpr auto scatter_table = std::to_array<Operator>({
    scatter_operator("Scatter", "axis", scatter_elements_shape, lower_scatter_elements),
    scatter_operator("ScatterElements", "axis reduction", scatter_elements_shape,
                     lower_scatter_elements)
        .with({}, refine_scatter),
    scatter_operator("ScatterND", "reduction", scatter_nd_shape, lower_scatter_nd)
        .with({}, refine_scatter),
});
extern constexpr OperatorTable scatter_operators = scatter_table;

}  // namespace tenon
