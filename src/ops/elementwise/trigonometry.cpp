// The circular and hyperbolic functions and their inverses. Tanh is among the activations.

#include "ops/framework/formula.h"

namespace tenon {
namespace {

constexpr auto operators = std::to_array<Operator>({
    float_function("Sin", unary_formula<Opcode::sin>),
    float_function("Cos", unary_formula<Opcode::cos>),
    float_function("Tan", unary_formula<Opcode::tan>),
    float_function("Asin", unary_formula<Opcode::asin>),
    float_function("Acos", unary_formula<Opcode::acos>),
    float_function("Atan", unary_formula<Opcode::atan>),
    float_function("Sinh", unary_formula<Opcode::sinh>),
    float_function("Cosh", unary_formula<Opcode::cosh>),
    float_function("Asinh", unary_formula<Opcode::asinh>),
    float_function("Acosh", unary_formula<Opcode::acosh>),
    float_function("Atanh", unary_formula<Opcode::atanh>),
});

}  // namespace

extern constexpr OperatorTable trigonometry_operators = operators;

}  // namespace tenon
