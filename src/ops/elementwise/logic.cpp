// Comparisons, boolean algebra and Where. On bool, the minimum is `and` and the maximum is `or`.

#include <limits>

#include "ops/framework/builder.h"
#include "ops/framework/computation.h"
#include "ops/framework/formula.h"
#include "ops/framework/view.h"

namespace tenon {
namespace {

Term invert(Term condition) {
  return apply(Opcode::equal, condition, condition.constant(0));
}

/// The comparison with its operands swapped: `less` gives Greater.
template <Opcode Comparison>
Term mirrored(Formula& formula) {
  const Term left = formula.operand(0);
  return apply(Comparison, formula.operand(1), left);
}

Term exclusive_or(Formula& formula) {
  return invert(fold_formula<Opcode::equal>(formula));
}

Term logical_not(Formula& formula) {
  return invert(formula.operand());
}

/// The input of IsNaN or IsInf, which may be a narrow float.
Term tested_float(Formula& formula) {
  const Term x = formula.operand();
  if (!is_float(x.type())) {
    reject("it takes floats, not {}; add a Cast", name_of(x.type()));
  }
  return is_narrow(x.type()) ? cast(x, ElementType::float32) : x;
}

Term is_nan(Formula& formula) {
  const Term x = tested_float(formula);
  return invert(apply(Opcode::equal, x, x));
}

Term is_infinite(Formula& formula) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Term x = tested_float(formula);
  const auto detect = [&](std::string_view attribute, double value) {
    const Term found = apply(Opcode::equal, x, x.constant(value));
    return formula.node.attributes.flag(attribute, true) ? found : found.constant(0);
  };
  const Term positive = detect("detect_positive", infinity);
  return apply(Opcode::maximum, positive, detect("detect_negative", -infinity));
}

Term where(Formula& formula) {
  const Term condition = formula.stored(0);
  const Term if_true = formula.stored(1);
  return select(condition, if_true, formula.stored(2));
}

void import_equal(Import& node) {
  import_old_broadcast(node);
  const ElementType type = node.inputs[0]->fact.type;
  if (is_complex(type)) {
    reject("it cannot compare {}", name_of(type));
  }
  if (type == ElementType::string) {
    node.results = {node.builder.add("EqualStrings", node.inputs)};
  }
}

ElementType comparison_type(const Inference& inference) {
  require_one_type(inference.input(0).type, inference.input(1).type);
  return ElementType::boolean;
}

void comparison_shape(Inference& inference) {
  inference.set_shape(broadcast_shapes(inference.shape(0), inference.shape(1)));
}

void compare_strings(Computation& computation) {
  Tensor result(ElementType::boolean, computation.output_shape());
  const auto spread = [&](const Tensor& tensor) {
    return broadcast_to({Layout::row_major(tensor.type(), tensor.shape())}, result.shape());
  };
  const View left = spread(computation.tensor(0));
  const View right = spread(computation.tensor(1));
  const auto left_strings = computation.tensor(0).strings();
  const auto right_strings = computation.tensor(1).strings();
  const std::span<bool> equal = result.values<bool>();
  InterruptionPoll poll;
  for (int64_t i = 0; i < result.size(); ++i) {
    poll.count();
    equal[i] = left_strings[left.offset_at(i, left.rank())] ==
               right_strings[right.offset_at(i, right.rank())];
  }
  computation.results = {result};
}

constexpr Operator equal_operator() {
  Operator op = binary_operator("Equal", Accepts::anything, fold_formula<Opcode::equal>);
  op.import = import_equal;
  return op;
}

}  // namespace

constexpr auto logic_table = std::to_array<Operator>({
    equal_operator(),
    {.name = "EqualStrings",
     .internal = true,
     .type = comparison_type,
     .shape = comparison_shape,
     .compute = compare_strings},
    binary_operator("Less", Accepts::numbers, fold_formula<Opcode::less>),
    binary_operator("LessOrEqual", Accepts::numbers, fold_formula<Opcode::less_equal>),
    binary_operator("Greater", Accepts::numbers, mirrored<Opcode::less>),
    binary_operator("GreaterOrEqual", Accepts::numbers, mirrored<Opcode::less_equal>),
    binary_operator("And", Accepts::booleans, fold_formula<Opcode::minimum>),
    binary_operator("Or", Accepts::booleans, fold_formula<Opcode::maximum>),
    binary_operator("Xor", Accepts::booleans, exclusive_or),
    {.name = "Not", .accepts = Accepts::booleans, .formula = logical_not},
    {.name = "IsNaN", .formula = is_nan},
    {.name = "IsInf", .attributes = "detect_negative detect_positive", .formula = is_infinite},
    {.name = "Where",
     .min_inputs = 3,
     .max_inputs = 3,
     .accepts = Accepts::booleans,
     .formula = where},
});
extern constexpr OperatorTable logic_operators = logic_table;

}  // namespace tenon
