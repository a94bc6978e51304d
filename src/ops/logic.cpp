// Comparisons, boolean algebra and Where. On bool, the minimum is `and` and the maximum is `or`.

#include <limits>

#include "ops/core/formula.h"
#include "ops/core/inference.h"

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

Term is_nan(Formula& formula) {
  const Term x = formula.operand();
  return invert(apply(Opcode::equal, x, x));
}

Term is_infinite(Formula& formula) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const Term x = formula.operand();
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

constexpr auto operators = std::to_array<Operator>({
    binary_operator("Equal", Accepts::anything, fold_formula<Opcode::equal>),
    binary_operator("Less", Accepts::numbers, fold_formula<Opcode::less>),
    binary_operator("LessOrEqual", Accepts::numbers, fold_formula<Opcode::less_equal>),
    binary_operator("Greater", Accepts::numbers, mirrored<Opcode::less>),
    binary_operator("GreaterOrEqual", Accepts::numbers, mirrored<Opcode::less_equal>),
    binary_operator("And", Accepts::booleans, fold_formula<Opcode::minimum>),
    binary_operator("Or", Accepts::booleans, fold_formula<Opcode::maximum>),
    binary_operator("Xor", Accepts::booleans, exclusive_or),
    {.name = "Not", .accepts = Accepts::booleans, .formula = logical_not},
    float_function("IsNaN", is_nan),
    float_function("IsInf", is_infinite, "detect_negative detect_positive"),
    {.name = "Where",
     .min_inputs = 3,
     .max_inputs = 3,
     .accepts = Accepts::booleans,
     .formula = where},
});

}  // namespace

std::span<const Operator> logic_operators() {
  return operators;
}

}  // namespace tenon
