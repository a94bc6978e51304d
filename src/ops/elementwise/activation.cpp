// Activation functions.

#include "base/text/text.h"
#include "ops/framework/builder.h"
#include "ops/framework/formula.h"
#include "ops/framework/inference.h"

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

Term parametric_relu(Formula& formula) {
  const Term x = formula.operand();
  const Term scaled = x * formula.operand(1);
  return select(x < 0, scaled, x);
}

/// Before opset 7 a list of slopes had one for each channel.
void import_parametric_relu(Import& node) {
  if (node.opset < 7 && node.inputs[1]->fact.rank() == 1) {
    node.inputs[1] = node.builder.align_to_axis(node.inputs[1], node.inputs[0], 1);
  }
}

Term thresholded_relu(Formula& formula) {
  const Term x = formula.operand();
  const Term passes = formula.attribute("alpha", 1, x) < x;
  return select(passes, x, x.constant(0));
}

/// Integers are compared and moved as float64, since the attributes need not be whole.
Term shrink(Formula& formula) {
  const Term x = formula.operand();
  const Term real = is_float(x.type()) ? x : cast(x, ElementType::float64);
  const Term limit = formula.attribute("lambd", 0.5F, real);
  const Term bias = formula.attribute("bias", 0, real);
  const auto moved = [&](Opcode opcode) {
    return formula.node.attributes.real("bias", 0) == 0 ? x
                                                        : cast(apply(opcode, real, bias), x.type());
  };
  const Term lowered = moved(Opcode::subtract);
  const Term zero = x.constant(0);
  const Term upper = select(limit < real, lowered, zero);
  const Term raised = moved(Opcode::add);
  return select(real < apply(Opcode::negate, limit), raised, upper);
}

/// x, or below 0, alpha (e^exponent - 1).
Term exponential_unit(Term x, Term exponent, Term alpha) {
  const Term below = alpha * apply(Opcode::expm1, exponent);
  return select(x < 0, below, x);
}

Term elu(Formula& formula) {
  const Term x = formula.operand();
  return exponential_unit(x, x, formula.attribute("alpha", 1, x));
}

Term celu(Formula& formula) {
  const Term x = formula.operand();
  const Term alpha = formula.attribute("alpha", 1, x);
  return exponential_unit(x, x / alpha, alpha);
}

Term selu(Formula& formula) {
  const Term x = formula.operand();
  const Term unit = exponential_unit(x, x, formula.attribute("alpha", 1.67326319F, x));
  return unit * formula.attribute("gamma", 1.05070102F, x);
}

/// Before opset 6 the defaults had fewer digits.
void import_selu(Import& node) {
  if (node.opset < 6) {
    node.attributes.set("alpha", node.attributes.real("alpha", 1.6732F));
    node.attributes.set("gamma", node.attributes.real("gamma", 1.0507F));
  }
}

/// log(1 + e^x), in a form that cannot overflow. Both parts turn at 0 in the same way, so that
/// their derivatives there add up to the right one.
Term softplus_of(Term x) {
  const Term is_negative = x < 0;
  const Term decay = apply(Opcode::exp, select(is_negative, x, apply(Opcode::negate, x)));
  const Term rest = apply(Opcode::log1p, decay);
  return select(is_negative, x.constant(0), x) + rest;
}

Term softplus(Formula& formula) {
  return softplus_of(formula.operand());
}

Term mish(Formula& formula) {
  const Term x = formula.operand();
  return x * apply(Opcode::tanh, softplus_of(x));
}

Term softsign(Formula& formula) {
  const Term x = formula.operand();
  return x / (apply(Opcode::abs, x) + 1);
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
    const Value* given = node.input(index);
    if (given != nullptr && given->fact.shape && known_to_differ(product(*given->fact.shape), 1)) {
      reject("{} must be a scalar, and is {}", name, given->fact.description());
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

/// A bound that no value of either half type could pass by much is like a mask.
void refine_clip(const Node& node, Traits& traits) {
  constexpr double largest_float16 = 65504;
  traits.growth = Growth::bounded;
  for (const auto& [input, sign] : {std::pair(1, -1), std::pair(2, 1)}) {
    const Value* bound = node.input(input);
    const bool is_loose =
        bound != nullptr && sign * bound->fact.scalar().value_or(0) > largest_float16;
    if (is_loose) {
      traits.mask_inputs.bits |= InputSet::only(input).bits;
    }
    if (is_loose || bound == nullptr || !bound->is_constant()) {
      traits.growth = Growth::steady;
    }
  }
}

}  // namespace

constexpr auto activation_table = std::to_array<Operator>({
    {.name = "Relu", .attributes = "consumed_inputs", .accepts = Accepts::numbers, .formula = relu},
    float_function("LeakyRelu", leaky_relu, "alpha consumed_inputs"),
    {.name = "PRelu",
     .min_inputs = 2,
     .max_inputs = 2,
     .attributes = "consumed_inputs",
     .accepts = Accepts::numbers,
     .import = import_parametric_relu,
     .formula = parametric_relu},
    float_function("ThresholdedRelu", thresholded_relu, "alpha"),
    {.name = "Shrink", .attributes = "bias lambd", .accepts = Accepts::numbers, .formula = shrink},
    float_function("Elu", elu, "alpha consumed_inputs"),
    float_function("Celu", celu, "alpha"),
    {.name = "Selu",
     .attributes = "alpha gamma consumed_inputs",
     .accepts = Accepts::floats,
     .import = import_selu,
     .formula = selu},
    float_function("Softplus", softplus),
    float_function("Mish", mish),
    float_function("Softsign", softsign).with({.growth = Growth::bounded}),
    float_function("Sigmoid", unary_formula<Opcode::sigmoid>).with({.growth = Growth::bounded}),
    float_function("Tanh", unary_formula<Opcode::tanh>).with({.growth = Growth::bounded}),
    float_function("HardSigmoid", hard_sigmoid, "alpha beta consumed_inputs")
        .with({.growth = Growth::bounded}),
    float_function("HardSwish", hard_swish),
    float_function("Gelu", gelu, "approximate"),
    float_function("Swish", swish, "alpha"),
    {.name = "Clip",
     .max_inputs = 3,
     .attributes = "min max consumed_inputs",
     .accepts = Accepts::numbers,
     .import = import_clip,
     .formula = clip,
     .refine_traits = refine_clip},
});
extern constexpr OperatorTable activation_operators = activation_table;

}  // namespace tenon
