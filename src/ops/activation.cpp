// Activation functions.

#include "base/text.h"
#include "ops/core/builder.h"
#include "ops/core/formula.h"
#include "ops/core/inference.h"

namespace tenon {
namespace {

Term relu(Formula& formula) {
  const Term x = formula.operand();
  return apply(Opcode::maximum, x, x.constant(0));
}

Term leaky_relu(Formula& formula) {
  const Term x = formula.operand();
  const Term scaled = x * formula.attribute("alpha", 0.01F, x);
  return select(x < 0, scaled, x);
}

Term clamp_to_unit(Term x) {
  const Term zero = x.constant(0);
  return clamp(x, zero, x.constant(1));
}

Term hard_sigmoid(Formula& formula) {
  const Term x = formula.operand();
  const Term scaled = x * formula.attribute("alpha", 0.2F, x);
  return clamp_to_unit(scaled + formula.attribute("beta", 0.5F, x));
}

Term hard_swish(Formula& formula) {
  const Term x = formula.operand();
  return x * clamp_to_unit(x * (1.0 / 6) + 0.5);
}

Term gelu(Formula& formula) {
  const std::string approximation = formula.node.attributes.text("approximate", "none");
  if (approximation != "none" && approximation != "tanh") {
    reject("approximate is {}; it must be none or tanh", in_quotes(approximation));
  }
  return apply(approximation == "none" ? Opcode::gelu : Opcode::gelu_tanh, formula.operand());
}

Term swish(Formula& formula) {
  const Term x = formula.operand();
  if (formula.node.attributes.real("alpha", 1) == 1) {
    return apply(Opcode::silu, x);
  }
  return x * apply(Opcode::sigmoid, x * formula.attribute("alpha", 1, x));
}

/// Before opset 11 the bounds were attributes.
void import_clip(Import& node) {
  for (const auto& [name, index] : {std::pair("min", 1), std::pair("max", 2)}) {
    if (node.attributes.has(name)) {
      const float bound = node.attributes.required<float>(name);
      node.set_input(index, node.builder.scalar(node.inputs[0]->fact.type, bound));
    }
  }
  node.attributes = {};
}

Term clip(Formula& formula) {
  Term result = formula.operand();
  if (formula.has(1)) {
    result = apply(Opcode::maximum, result, formula.operand(1));
  }
  if (formula.has(2)) {
    result = apply(Opcode::minimum, result, formula.operand(2));
  }
  return result;
}

constexpr auto operators = std::to_array<Operator>({
    {.name = "Relu", .attributes = "consumed_inputs", .accepts = Accepts::numbers, .formula = relu},
    float_function("LeakyRelu", leaky_relu, "alpha consumed_inputs"),
    float_function("Sigmoid", unary_formula<Opcode::sigmoid>),
    float_function("Tanh", unary_formula<Opcode::tanh>),
    float_function("HardSigmoid", hard_sigmoid, "alpha beta consumed_inputs"),
    float_function("HardSwish", hard_swish),
    float_function("Gelu", gelu, "approximate"),
    float_function("Swish", swish, "alpha"),
    {.name = "Clip",
     .max_inputs = 3,
     .attributes = "min max consumed_inputs",
     .accepts = Accepts::numbers,
     .import = import_clip,
     .formula = clip},
});

}  // namespace

std::span<const Operator> activation_operators() {
  return operators;
}

}  // namespace tenon
