// ArgMax, ArgMin and Hardmax. As in NumPy, each picks a NaN.

#include "ops/autodiff/backward.h"
#include "ops/framework/lowering.h"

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

}  // namespace

constexpr auto operators = std::to_array<Operator>({
    arg_operator<true>("ArgMax"),
    arg_operator<false>("ArgMin"),
    {.name = "Hardmax",
     .attributes = "axis",
     .accepts = Accepts::floats,
     .traits = {.exact_inputs = InputSet::from(0)},
     .import = import_hardmax,
     .shape = hardmax_shape,
     .lower = lower_hardmax,
     .gradient = no_gradient},
});
extern constexpr OperatorTable arg_max_operators = operators;

}  // namespace tenon
