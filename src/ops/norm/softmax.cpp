#include "ops/autodiff/backward.h"
#include "ops/framework/lowering.h"

namespace tenon {
namespace {

/// Before opset 13 it ran over all the axes from `axis` on, taken as one.
void import_softmax(Import& node, std::string_view name) {
  if (node.opset >= 13) {
    return;
  }
  Builder& builder = node.builder;
  Value* x = node.inputs[0];
  const int64_t axis = node.attributes.integer("axis", 1);
  if (axis == -1 || (x->fact.shape && axis == x->fact.rank() - 1)) {
    node.attributes = {};
    return;
  }
  Value* rows = builder.add(name, {builder.add("Flatten", {x}, {{"axis", axis}})});
  node.results = {
      builder.add("Reshape", {rows, builder.add("Shape", {x})}, {{"allowzero", int64_t{1}}})};
}

void softmax_shape(Inference& inference) {
  axis_of(inference, -1);
  same_shape(inference);
}

void lower_softmax(Lowering& lowering, bool logarithm) {
  Recorder& recorder = lowering.recorder;
  const View input = lowering.input(0);
  const int64_t axis = axis_of(lowering.facts, -1);
  AxisOrder order = row_major_order(input.rank());
  std::rotate(order.begin() + axis, order.begin() + axis + 1, order.end());
  const Shape rows = {input.size() / input.shape[axis], input.shape[axis]};
  const View source = reinterpret(recorder.dense(input, order), rows);
  const View result = recorder.allocate(input.type, input.shape, order);
  recorder.emit(Softmax{logarithm}, {source}, reinterpret(result, rows));
  lowering.results = {result};
}

Value* sum_along_axis(const Backward& backward, Value* value) {
  const int64_t axis = backward.attributes().integer("axis", -1);
  return backward.add("ReduceSum", {value, backward.builder.integers({axis})});
}

/// y * (dy - sum(y * dy))
void softmax_gradient(Backward& backward) {
  Value* y = backward.node.output();
  Value* shift = sum_along_axis(backward, backward.add("Mul", {y, backward.gradient()}));
  backward.results[0] = backward.add("Mul", {y, backward.add("Sub", {backward.gradient(), shift})});
}

/// dy - exp(y) * sum(dy)
void log_softmax_gradient(Backward& backward) {
  Value* total = sum_along_axis(backward, backward.gradient());
  Value* shares = backward.add("Mul", {backward.add("Exp", {backward.node.output()}), total});
  backward.results[0] = backward.add("Sub", {backward.gradient(), shares});
}

}  // namespace

constexpr auto operators = std::to_array<Operator>({
    {.name = "Softmax",
     .attributes = "axis",
     .accepts = Accepts::floats,
     .traits = {.role = Role::norm,
                .growth = Growth::bounded,
                .widening = Widening::always,
                .reads_scores = true},
     .import = [](Import& node) { import_softmax(node, "Softmax"); },
     .shape = softmax_shape,
     .lower = [](Lowering& lowering) { lower_softmax(lowering, false); },
     .gradient = softmax_gradient},
    {.name = "LogSoftmax",
     .attributes = "axis",
     .accepts = Accepts::floats,
     .traits = {.role = Role::norm, .widening = Widening::always, .reads_scores = true},
     .import = [](Import& node) { import_softmax(node, "LogSoftmax"); },
     .shape = softmax_shape,
     .lower = [](Lowering& lowering) { lower_softmax(lowering, true); },
     .gradient = log_softmax_gradient},
});
extern constexpr OperatorTable softmax_operators = operators;

}  // namespace tenon
