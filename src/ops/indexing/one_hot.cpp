#include "ops/autodiff/backward.h"
#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"

namespace tenon {
namespace {

using enum ElementType;

/// Before opset 11 a negative index did not count from the end; it was out of range.
void import_one_hot(Import& node) {
  Builder& builder = node.builder;
  node.inputs[0] = builder.cast(node.inputs[0], int64);
  node.inputs[1] = builder.cast(node.inputs[1], int64);
  node.attributes.set("wraps", int64_t{node.opset >= 11 ? 1 : 0});
}

int64_t hot_axis(const Inference& inference) {
  return resolve_axis(inference.attributes.integer("axis", -1), inference.rank(0) + 1);
}

void one_hot_shape(Inference& inference) {
  const Dims depth = inference.sizes(1).value_or(Dims{Dim::unknown_size()});
  if (depth.size() != 1 || (depth[0].is_constant() && depth[0].value() < 0)) {
    reject("its depth must be one number that is not negative, and is {}", to_string(depth));
  }
  if (inference.rank(2) != 1 || known_to_differ(inference.shape(2)[0], 2)) {
    reject("its values must be a list of two, and are {}", inference.input(2).description());
  }
  Dims shape = inference.shape(0);
  shape.insert(shape.begin() + hot_axis(inference), depth[0]);
  inference.set_shape(std::move(shape));
}

void lower_one_hot(Lowering& lowering) {
  Recorder& recorder = lowering.recorder;
  const int64_t axis = hot_axis(lowering.facts);
  Shape shape = lowering.output_shape();
  const int64_t depth = std::exchange(shape[axis], 1);
  const View lap = int64_view(recorder, lowering.attributes().flag("wraps", true) ? depth : 0);
  const View indices = recorder.map({recorder.reshape(lowering.input(0), shape), lap},
                                    [](std::span<const Term> terms) {
                                      const Term wrapped = terms[0] + terms[1];
                                      return select(terms[0] < 0, wrapped, terms[0]);
                                    });
  const View hot = lowering.call("Equal", {indices, recorder.iota(depth, axis, std::ssize(shape))});
  const View values = lowering.input(2);
  lowering.results = {
      lowering.call("Where", {hot, slice(values, 0, 1, 1), slice(values, 0, 0, 1)})};
}

}  // namespace

constexpr auto one_hot_table = std::to_array<Operator>({
    {.name = "OneHot",
     .min_inputs = 3,
     .max_inputs = 3,
     .attributes = "axis",
     .shape_inputs = 0b10,
     .traits = {.exact_inputs = InputSet::from(0)},
     .import = import_one_hot,
     .type = [](const Inference& inference) { return inference.input(2).type; },
     .shape = one_hot_shape,
     .lower = lower_one_hot},
});
extern constexpr OperatorTable one_hot_operators = one_hot_table;

}  // namespace tenon
