#include "ops/autodiff/backward.h"
#include "ops/framework/lowering.h"
#include "ops/framework/view_types.h"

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

/// Two reductions and a map, which read the input where it lies and share a long axis out.
View softmax_in_parts(const Lowering& lowering, const View& input, int64_t axis, bool logarithm) {
  Recorder& recorder = lowering.recorder;
  const auto shifted = [](std::span<const Term> terms) {
    return to_working_type(terms[0]) - to_working_type(terms[1]);
  };
  const View largest = lowering.call("ReduceMax", {input, Integers{axis}});
  const auto sum_of = [&](FunctionRef<Term(Term)> weight) {
    const View weights = recorder.map(
        {input, largest}, [&](std::span<const Term> terms) { return weight(shifted(terms)); });
    return lowering.call("ReduceSum", {weights, Integers{axis}});
  };
  if (!logarithm) {
    const View total = sum_of([](Term x) { return apply(Opcode::exp, x); });
    return recorder.map({input, largest, total}, [&](std::span<const Term> terms) {
      return cast(apply(Opcode::exp, shifted(terms)) / terms[2], input.type);
    });
  }
  // The largest weights are exactly 1, and are counted apart so that log1p sees the others whole.
  const auto is_tie = [](Term x) { return apply(Opcode::equal, x, x.constant(0)); };
  const View ties = sum_of([&](Term x) { return cast(is_tie(x), x.type()); });
  const View rest = sum_of([&](Term x) { return select(is_tie(x), x, apply(Opcode::exp, x)); });
  const View log_total = recorder.map({ties, rest}, [](std::span<const Term> terms) {
    return apply(Opcode::log1p, terms[0] + -1 + terms[1]);
  });
  return recorder.map({input, largest, log_total}, [&](std::span<const Term> terms) {
    return cast(shifted(terms) - terms[2], input.type);
  });
}

void lower_softmax(Lowering& lowering, bool logarithm) {
  Recorder& recorder = lowering.recorder;
  const View input = lowering.input(0);
  const int64_t axis = axis_of(lowering.facts, -1);
  if (input.shape[axis] > recorder.capabilities().max_row_length) {
    lowering.results = {softmax_in_parts(lowering, input, axis, logarithm)};
    return;
  }
  // A column's weights are summed one after another.
  constexpr int64_t longest_column = 1024;
  constexpr int64_t least_columns = 12;
  if (recorder.capabilities().takes_columns && input.type == ElementType::float32 &&
      input.shape[axis] <= longest_column && slabs_around(input, axis)[2] >= least_columns) {
    lowering.results = {emit_along_axis(recorder, Softmax{logarithm}, input, axis, input.type,
                                        input.shape[axis], least_columns)};
    return;
  }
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

constexpr auto softmax_table = std::to_array<Operator>({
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
extern constexpr OperatorTable softmax_operators = softmax_table;

}  // namespace tenon
