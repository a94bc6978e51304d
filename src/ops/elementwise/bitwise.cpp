// Operators on the bits of integers.

#include "base/text/text.h"
#include "ops/framework/formula.h"
#include "ops/framework/inference.h"

namespace tenon {
namespace {

Term bitwise_not(Formula& formula) {
  const Term x = formula.operand();
  // A constant of -1 would saturate to 0 in uint64.
  return apply(Opcode::bit_xor, x, apply(Opcode::negate, x.constant(1)));
}

Term shift(Formula& formula) {
  const auto& direction = formula.node.attributes.required<std::string>("direction");
  if (direction != "LEFT" && direction != "RIGHT") {
    reject("direction is {}; it must be LEFT or RIGHT", in_quotes(direction));
  }
  return direction == "LEFT" ? fold_formula<Opcode::shift_left>(formula)
                             : fold_formula<Opcode::shift_right>(formula);
}

constexpr Operator on_integers(std::string_view name, size_t inputs, Term (*formula)(Formula&),
                               std::string_view attributes = {}) {
  return {.name = name,
          .min_inputs = inputs,
          .max_inputs = inputs,
          .attributes = attributes,
          .accepts = Accepts::integers,
          .formula = formula};
}

}  // namespace

constexpr auto bitwise_table = std::to_array<Operator>({
    on_integers("BitwiseAnd", 2, fold_formula<Opcode::bit_and>),
    on_integers("BitwiseOr", 2, fold_formula<Opcode::bit_or>),
    on_integers("BitwiseXor", 2, fold_formula<Opcode::bit_xor>),
    on_integers("BitwiseNot", 1, bitwise_not),
    on_integers("BitShift", 2, shift, "direction"),
});
extern constexpr OperatorTable bitwise_operators = bitwise_table;

}  // namespace tenon
