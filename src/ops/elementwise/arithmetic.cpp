// Element-wise arithmetic.

#include "ops/framework/formula.h"
#include "ops/framework/inference.h"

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

/// With `fmod` the result has the dividend's sign, and without it the divisor's, even if it is 0.
Term modulo(Formula& formula) {
  const int64_t truncates = formula.node.attributes.integer("fmod", 0);
  if (truncates != 0 && truncates != 1) {
    reject("fmod is {}; it must be 0 or 1", truncates);
  }
  const Term dividend = formula.operand(0);
  const Term divisor = formula.operand(1);
  const Term rest = apply(Opcode::remainder, dividend, divisor);
  if (truncates == 1) {
    return rest;
  }
  const Term zero = rest.constant(0);
  const Term moved = rest + divisor;
  // Both are `rest`, but a zero becomes +0 in the first and -0 in the second.
  const Term raised = rest + zero;
  const Term lowered = apply(Opcode::negate, zero - rest);
  const Term for_positive = select(rest < zero, moved, raised);
  const Term for_negative = select(zero < rest, moved, lowered);
  return select(divisor < zero, for_negative, for_positive);
}

/// 0 and NaN stay as they are. A float passes through roundings, which have no slope.
Term sign(Formula& formula) {
  const Term x = formula.operand();
  const bool is_real = is_float(x.type());
  const Term whole = is_real ? apply(Opcode::floor, x) + apply(Opcode::ceil, x) : x;
  const bool has_sign = is_real || is_signed_integer(x.type());
  return has_sign ? clamp(whole, x.constant(-1), x.constant(1))
                  : apply(Opcode::minimum, whole, x.constant(1));
}

/// Opset 9 allowed integers.
Term error_function(Formula& formula) {
  const Term x = formula.operand();
  return cast(apply(Opcode::erf, is_float(x.type()) ? x : cast(x, ElementType::float64)), x.type());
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

void refine_multiplication(const Node& node, Traits& traits) {
  traits.growth = node.inputs[0] == node.inputs[1] ? Growth::grows : Growth::steady;
}

void refine_power(const Node& node, Traits& traits) {
  traits.inverts = node.inputs[1]->fact.scalar().value_or(0) < 0;
}

void refine_addition(const Node& node, Traits& traits) {
  if (node.attributes.has(wide_sum_attribute)) {
    traits.widening = Widening::always;
  }
}

}  // namespace

constexpr auto arithmetic_table = std::to_array<Operator>({
    binary_operator("Add", Accepts::numbers, fold_formula<Opcode::add>)
        .with({.folds_cheaply = true}, refine_addition),
    binary_operator("Sub", Accepts::numbers, fold_formula<Opcode::subtract>)
        .with({.folds_cheaply = true}),
    binary_operator("Mul", Accepts::numbers, fold_formula<Opcode::multiply>)
        .with({.folds_cheaply = true}, refine_multiplication),
    binary_operator("Div", Accepts::numbers, fold_formula<Opcode::divide>),
    binary_operator("Pow", Accepts::numbers, power).with({.growth = Growth::grows}, refine_power),
    {.name = "Mod",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "fmod",
     .accepts = Accepts::numbers,
     .traits = {.exact_inputs = InputSet::from(0)},
     .formula = modulo},
    variadic_operator("Sum", fold_formula<Opcode::add>),
    variadic_operator("Mean", mean),
    variadic_operator("Min", fold_formula<Opcode::minimum>),
    variadic_operator("Max", fold_formula<Opcode::maximum>),
    any_number_function("Neg", unary_formula<Opcode::negate>).with({.folds_cheaply = true}),
    any_number_function("Abs", unary_formula<Opcode::abs>),
    any_number_function("Sign", sign).with({.growth = Growth::bounded}),
    float_function("Floor", unary_formula<Opcode::floor>).with({.exact_inputs = InputSet::from(0)}),
    float_function("Ceil", unary_formula<Opcode::ceil>).with({.exact_inputs = InputSet::from(0)}),
    float_function("Round", unary_formula<Opcode::round>).with({.exact_inputs = InputSet::from(0)}),
    float_function("Reciprocal", reciprocal).with({.inverts = true}),
    float_function("Sqrt", unary_formula<Opcode::sqrt>),
    float_function("Exp", unary_formula<Opcode::exp>).with({.growth = Growth::grows}),
    float_function("Log", unary_formula<Opcode::log>)
        .with({.growth = Growth::bounded, .exact_inputs = InputSet::from(0)}),
    float_function("Expm1", unary_formula<Opcode::expm1>).with({.growth = Growth::grows}),
    float_function("Log1p", unary_formula<Opcode::log1p>).with({.growth = Growth::bounded}),
    any_number_function("Erf", error_function).with({.growth = Growth::bounded}),
    // A chain of element-wise operators. The node carries its program, so this formula never runs.
    {.name = "FusedElementwise",
     .internal = true,
     .traits = {.converts = true},
     .formula = fold_formula<Opcode::add>},
});
extern constexpr OperatorTable arithmetic_operators = arithmetic_table;

}  // namespace tenon
