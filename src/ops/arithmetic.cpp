// Element-wise arithmetic.

#include "ops/core/formula.h"
#include "ops/core/inference.h"

namespace tenon {
namespace {

Term power(Formula& formula) {
  const Term base = formula.operand(0);
  const std::optional<double> fixed = formula.node.inputs[1]->fact.scalar();
  if (fixed == 2) {
    return base * base;
  }
  if (fixed == 3) {
    return base * base * base;
  }
  const Term exponent = formula.stored(1);
  if (is_integer(base.type()) && is_float(exponent.type())) {
    const Term real_base = cast(base, ElementType::float64);
    return cast(apply(Opcode::power, real_base, cast(exponent, ElementType::float64)), base.type());
  }
  return apply(Opcode::power, base, cast(exponent, base.type()));
}

Term mean(Formula& formula) {
  const Term sum = fold_formula<Opcode::add>(formula);
  return sum / sum.constant(static_cast<double>(formula.node.inputs.size()));
}

Term reciprocal(Formula& formula) {
  const Term x = formula.operand();
  return x.constant(1) / x;
}

constexpr Operator any_number_function(std::string_view name, Term (*formula)(Formula&)) {
  Operator op = float_function(name, formula);
  op.accepts = Accepts::numbers;
  return op;
}

constexpr Operator variadic_operator(std::string_view name, Term (*formula)(Formula&)) {
  Operator op = any_number_function(name, formula);
  op.max_inputs = variadic;
  return op;
}

constexpr auto operators = std::to_array<Operator>({
    binary_operator("Add", Accepts::numbers, fold_formula<Opcode::add>),
    binary_operator("Sub", Accepts::numbers, fold_formula<Opcode::subtract>),
    binary_operator("Mul", Accepts::numbers, fold_formula<Opcode::multiply>),
    binary_operator("Div", Accepts::numbers, fold_formula<Opcode::divide>),
    binary_operator("Pow", Accepts::numbers, power),
    variadic_operator("Sum", fold_formula<Opcode::add>),
    variadic_operator("Mean", mean),
    variadic_operator("Min", fold_formula<Opcode::minimum>),
    variadic_operator("Max", fold_formula<Opcode::maximum>),
    any_number_function("Neg", unary_formula<Opcode::negate>),
    any_number_function("Abs", unary_formula<Opcode::abs>),
    float_function("Floor", unary_formula<Opcode::floor>),
    float_function("Ceil", unary_formula<Opcode::ceil>),
    float_function("Round", unary_formula<Opcode::round>),
    float_function("Reciprocal", reciprocal),
    float_function("Sqrt", unary_formula<Opcode::sqrt>),
    float_function("Exp", unary_formula<Opcode::exp>),
    float_function("Log", unary_formula<Opcode::log>),
    float_function("Sin", unary_formula<Opcode::sin>),
    float_function("Cos", unary_formula<Opcode::cos>),
    float_function("Erf", unary_formula<Opcode::erf>),
    // A chain of element-wise operators. The node carries its program, so this formula never runs.
    {.name = "FusedElementwise", .internal = true, .formula = fold_formula<Opcode::add>},
});

}  // namespace

std::span<const Operator> arithmetic_operators() {
  return operators;
}

}  // namespace tenon
