// Operators that find the largest or smallest elements along an axis. As in NumPy, ArgMax and
// ArgMin both pick a NaN, and TopK takes it to be above every number.

#include "ops/core/backward.h"
#include "ops/core/lowering.h"
#include "ops/core/rows.h"

namespace tenon {
namespace {

constexpr ElementType int64 = ElementType::int64;

void arg_shape(Inference& inference) {
  const int64_t axis = axis_of(inference, 0);
  Dims shape = inference.shape(0);
  shape[axis] = 1;
  if (!inference.attributes.flag("keepdims", true)) {
    shape.erase(shape.begin() + axis);
  }
  inference.set_shape(std::move(shape));
}

template <bool Largest>
void lower_arg(Lowering& lowering) {
  const View input = lowering.input(0);
  const int64_t axis = axis_of(lowering.facts, 0);
  if (input.shape[axis] == 0) {
    reject("axis {} of {} has no element to pick", axis, lowering.facts.input(0).description());
  }
  const Sort sort{.descending = Largest,
                  .nan_first = true,
                  .later_first = lowering.attributes().flag("select_last_index")};
  const View indices = emit_along_axis(lowering.recorder, sort, input, axis, int64, 1);
  lowering.results = {lowering.recorder.reshape(indices, lowering.output_shape())};
}

/// Before opset 10, k was an attribute.
void import_top_k(Import& node) {
  if (node.attributes.has("k")) {
    node.set_input(1, node.builder.integers({node.attributes.required<int64_t>("k")}));
    node.attributes.erase("k");
  }
}

void top_k_types(Inference& inference) {
  inference.set_type(inference.input(0).type);
  inference.set_type(int64, 1);
}

void top_k_shape(Inference& inference) {
  const int64_t axis = axis_of(inference, -1);
  const Dims k = inference.sizes(1).value_or(Dims{Dim::unknown_size()});
  Dims shape = inference.shape(0);
  const auto is_negative = [](const Dim& dim) { return dim.is_constant() && dim.value() < 0; };
  if (k.size() != 1 || is_negative(k[0]) || is_negative(shape[axis] - k[0])) {
    reject("cannot take {} elements from axis {} of {}", to_string(k), axis,
           inference.input(0).description());
  }
  shape[axis] = k[0];
  inference.set_shape(shape);
  inference.set_shape(shape, 1);
}

void lower_top_k(Lowering& lowering) {
  const View input = lowering.input(0);
  const int64_t axis = axis_of(lowering.facts, -1);
  const bool largest = lowering.attributes().flag("largest", true);
  const View indices =
      emit_along_axis(lowering.recorder, Sort{.descending = largest, .nan_first = largest}, input,
                      axis, int64, lowering.output_shape()[axis]);
  lowering.results = {lowering.call("GatherElements", {input, indices}, {{"axis", axis}}), indices};
}

void top_k_gradient(Backward& backward) {
  const Node& again =
      backward.builder.add_node(*backward.node.op, backward.node.inputs, backward.attributes(), 2);
  backward.results[0] =
      backward.add("ScatterElements",
                   {backward.zeros_like(backward.input(0)), again.outputs[1], backward.gradient()},
                   {{"axis", backward.attributes().integer("axis", -1)}});
}

/// Before opset 13 it took all the axes from `axis` on as one.
void import_hardmax(Import& node) {
  if (node.opset >= 13) {
    return;
  }
  Builder& builder = node.builder;
  Value* input = node.inputs[0];
  Value* rows = builder.add("Flatten", {input}, {{"axis", node.attributes.integer("axis", 1)}});
  Value* marks = builder.add("Hardmax", {rows});
  node.results = {
      builder.add("Reshape", {marks, builder.add("Shape", {input})}, {{"allowzero", int64_t{1}}})};
}

void hardmax_shape(Inference& inference) {
  axis_of(inference, -1);
  same_shape(inference);
}

void lower_hardmax(Lowering& lowering) {
  const View input = lowering.input(0);
  const int64_t axis = axis_of(lowering.facts, -1);
  const View best = lowering.call("ArgMax", {input}, {{"axis", axis}});
  const View positions = lowering.recorder.iota(input.shape[axis], axis, input.rank());
  lowering.results = {lowering.recorder.map({best, positions}, [&](std::span<const Term> terms) {
    return cast(apply(Opcode::equal, terms[0], terms[1]), input.type);
  })};
}

template <bool Largest>
constexpr Operator arg_operator(std::string_view name) {
  return {.name = name,
          .attributes = "axis keepdims select_last_index",
          .accepts = Accepts::numbers,
          .type = [](const Inference& /*inference*/) { return int64; },
          .shape = arg_shape,
          .lower = lower_arg<Largest>};
}

constexpr auto operators = std::to_array<Operator>({
    arg_operator<true>("ArgMax"),
    arg_operator<false>("ArgMin"),
    {.name = "TopK",
     .max_inputs = 2,
     .max_outputs = 2,
     .attributes = "axis k largest sorted",
     .accepts = Accepts::numbers,
     .shape_inputs = 0b10,
     .import = import_top_k,
     .types = top_k_types,
     .shape = top_k_shape,
     .lower = lower_top_k,
     .gradient = top_k_gradient},
    {.name = "Hardmax",
     .attributes = "axis",
     .accepts = Accepts::floats,
     .import = import_hardmax,
     .shape = hardmax_shape,
     .lower = lower_hardmax,
     .gradient = no_gradient},
});

}  // namespace

std::span<const Operator> sort_operators() {
  return operators;
}

}  // namespace tenon
