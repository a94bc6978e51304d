// Gated linear units: an activation of the first input, times the second.

#include "ops/framework/builder.h"
#include "ops/framework/expectations.h"
#include "ops/framework/formula.h"

namespace tenon {
namespace {

void import_gated_unit(Import& node) {
  const Fact& gate = node.inputs[0]->fact;
  const Fact& value = node.inputs[1]->fact;
  if (gate.shape && value.shape && !may_be_equal(*gate.shape, *value.shape)) {
    reject("its inputs must have one shape, and are {} and {}", gate.description(),
           value.description());
  }
}

/// The activation reads the first input and the attributes, just as it would on a node of its own.
Term gate_with(std::string_view activation, Formula& formula) {
  const Term gate = find_operator(activation)->formula(formula);
  return gate * formula.operand(1);
}

constexpr Operator gated_unit(std::string_view name, std::string_view attributes,
                              Term (*formula)(Formula&)) {
  return {.name = name,
          .min_inputs = 2,
          .max_inputs = 2,
          .attributes = attributes,
          .accepts = Accepts::floats,
          .import = import_gated_unit,
          .formula = formula};
}

}  // namespace

constexpr auto gated_units_table = std::to_array<Operator>({
    gated_unit("SwiGLU", "alpha", [](Formula& formula) { return gate_with("Swish", formula); }),
    gated_unit("GeGLU", "approximate", [](Formula& formula) { return gate_with("Gelu", formula); }),
});
extern constexpr OperatorTable gated_units_operators = gated_units_table;

}  // namespace tenon
