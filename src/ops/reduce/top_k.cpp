// TopK. As in NumPy, it takes a NaN to be above every number.

#include "ops/autodiff/backward.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

using enum ElementType;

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

}  // namespace

constexpr auto top_k_table = std::to_array<Operator>({
    {.name = "TopK",
     .max_inputs = 2,
     .max_outputs = 2,
     .attributes = "axis k largest sorted",
     .accepts = Accepts::numbers,
     .shape_inputs = 0b10,
     .traits = {.exact_inputs = InputSet::from(0), .ranks = true},
     .import = import_top_k,
     .types = top_k_types,
     .shape = top_k_shape,
     .lower = lower_top_k,
     .gradient = top_k_gradient},
});
extern constexpr OperatorTable top_k_operators = top_k_table;

}  // namespace tenon
