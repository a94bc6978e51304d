// Reductions that are a sum between two element-wise functions. They expand into ReduceSum.

#include <limits>

#include "ops/framework/builder.h"
#include "ops/framework/inference.h"

namespace tenon {
namespace {

struct Reduction {
  Import& node;

  Value* add(std::string_view name, std::vector<Value*> inputs) const {
    return node.builder.add(name, std::move(inputs));
  }
  /// Over the node's axes.
  Value* reduce(std::string_view name, Value* value, bool keeps_axes = false) const {
    Attributes attributes = node.attributes;
    if (keeps_axes) {
      attributes.erase("keepdims");
    }
    return node.builder.add(name, {value, node.input(1)}, attributes);
  }
};

Value* l1(const Reduction& reduction, Value* x) {
  return reduction.reduce("ReduceSum", reduction.add("Abs", {x}));
}

Value* sum_square(const Reduction& reduction, Value* x) {
  return reduction.reduce("ReduceSum", reduction.add("Mul", {x, x}));
}

Value* l2(const Reduction& reduction, Value* x) {
  return reduction.add("Sqrt", {sum_square(reduction, x)});
}

Value* log_sum(const Reduction& reduction, Value* x) {
  return reduction.add("Log", {reduction.reduce("ReduceSum", x)});
}

/// The largest element is taken out first, so that nothing overflows, unless it is infinite.
Value* log_sum_exp(const Reduction& reduction, Value* x) {
  Builder& builder = reduction.node.builder;
  Value* largest = reduction.reduce("ReduceMax", x, true);
  Value* infinity = builder.scalar(x->fact.type, std::numeric_limits<double>::infinity());
  Value* is_finite = builder.add("Less", {builder.add("Abs", {largest}), infinity});
  Value* shift = builder.add("Where", {is_finite, largest, builder.scalar(x->fact.type, 0)});
  Value* rest = log_sum(reduction, builder.add("Exp", {builder.add("Sub", {x, shift})}));
  // Reducing the shift again only gives it the result's shape.
  return builder.add("Add", {rest, reduction.reduce("ReduceMax", shift)});
}

using Expansion = Value* (*)(const Reduction&, Value*);

/// Halves are computed in float32, and integers in float64 unless the result is whole.
template <Expansion Expand, bool IsWhole>
void import_reduction(Import& node) {
  node.move_to_input("axes", 1);
  const ElementType type = node.inputs[0]->fact.type;
  if (!is_float(type) && !is_integer(type)) {
    reject("it takes numbers, not {}; add a Cast", name_of(type));
  }
  ElementType wide = is_half(type) ? ElementType::float32 : type;
  if (is_integer(type) && !IsWhole) {
    wide = ElementType::float64;
  }
  Value* result = Expand({node}, node.builder.cast(node.inputs[0], wide));
  node.results = {node.builder.cast(result, type)};
}

constexpr Operator reduction(std::string_view name, void (*import)(Import&)) {
  return {.name = name,
          .max_inputs = 2,
          .attributes = "axes keepdims noop_with_empty_axes",
          .import = import};
}

}  // namespace

constexpr auto reduce_function_table = std::to_array<Operator>({
    reduction("ReduceL1", import_reduction<l1, true>),
    reduction("ReduceSumSquare", import_reduction<sum_square, true>),
    reduction("ReduceL2", import_reduction<l2, false>),
    reduction("ReduceLogSum", import_reduction<log_sum, false>),
    reduction("ReduceLogSumExp", import_reduction<log_sum_exp, false>),
});
extern constexpr OperatorTable reduce_function_operators = reduce_function_table;

}  // namespace tenon
