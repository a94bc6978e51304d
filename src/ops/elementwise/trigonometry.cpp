// The circular and hyperbolic functions and their inverses. Tanh is among the activations.

#include "ops/framework/formula.h"

namespace tenon {

constexpr auto trigonometry_table = std::to_array<Operator>({
    float_function("Sin", unary_formula<Opcode::sin>)
        .with({.growth = Growth::bounded, .exact_inputs = InputSet::from(0)}),
    float_function("Cos", unary_formula<Opcode::cos>)
        .with({.growth = Growth::bounded, .exact_inputs = InputSet::from(0)}),
    float_function("Tan", unary_formula<Opcode::tan>)
        .with({.growth = Growth::grows, .exact_inputs = InputSet::from(0)}),
    float_function("Asin", unary_formula<Opcode::asin>),
    float_function("Acos", unary_formula<Opcode::acos>),
    float_function("Atan", unary_formula<Opcode::atan>).with({.growth = Growth::bounded}),
    float_function("Sinh", unary_formula<Opcode::sinh>).with({.growth = Growth::grows}),
    float_function("Cosh", unary_formula<Opcode::cosh>).with({.growth = Growth::grows}),
    float_function("Asinh", unary_formula<Opcode::asinh>).with({.growth = Growth::bounded}),
    float_function("Acosh", unary_formula<Opcode::acosh>),
    float_function("Atanh", unary_formula<Opcode::atanh>),
});
extern constexpr OperatorTable trigonometry_operators = trigonometry_table;

}  // namespace tenon
