#pragma once

// Element-wise operators. Each gives a formula, and its type, shape and lowering follow from that.

#include "ops/operator.h"

namespace tenon {

/// What an operator's `formula` hook works on.
struct Formula {
  const Node& node;
  Program program{};
  /// The type that the result is narrowed back to, once operand() has widened an input.
  ElementType half_type = ElementType::undefined;

  bool has(size_t index) const { return node.input(index) != nullptr; }

  /// An input, as it is stored.
  Term stored(size_t index);

  /// An input that must have the first input's type, ready for arithmetic: halves become float32.
  Term operand(size_t index = 0);

  /// A float attribute, as a constant of the type of `like`.
  Term attribute(std::string_view name, float fallback, Term like) const {
    return like.constant(node.attributes.real(name, fallback));
  }
};

template <Opcode Operation>
Term unary_formula(Formula& formula) {
  return apply(Operation, formula.operand());
}

/// Applies the opcode from left to right over all the inputs.
template <Opcode Operation>
Term fold_formula(Formula& formula) {
  Term result = formula.operand(0);
  for (size_t index = 1; index < formula.node.inputs.size(); ++index) {
    result = apply(Operation, result, formula.operand(index));
  }
  return result;
}

/// An operator of one float input. Opset 1 gave most of them the hint `consumed_inputs`.
constexpr Operator float_function(std::string_view name, Term (*formula)(Formula&),
                                  std::string_view attributes = "consumed_inputs") {
  return {.name = name, .attributes = attributes, .accepts = Accepts::floats, .formula = formula};
}

/// Before opset 7, `axis` said where the second input's axes meet the first's.
void import_old_broadcast(Import& node);

/// An operator of two inputs that broadcast.
constexpr Operator binary_operator(std::string_view name, Accepts accepts,
                                   Term (*formula)(Formula&)) {
  return {.name = name,
          .min_inputs = 2,
          .max_inputs = 2,
          .attributes = "axis broadcast consumed_inputs",
          .accepts = accepts,
          .import = import_old_broadcast,
          .formula = formula};
}

/// Marks an Add of halves whose readers should get the sum unrounded, where that costs nothing.
inline constexpr std::string_view wide_sum_attribute = "wide_sum";

/// The attribute under which a fused node carries its SharedProgram.
inline constexpr std::string_view program_attribute = "program";
using SharedProgram = std::shared_ptr<const Program>;

/// The program of an element-wise node. Its input i is the node's input i.
SharedProgram program_of(const Node& node);

void infer_elementwise(const Node& node, bool ranks_known, Inference& inference);
void lower_elementwise(Lowering& lowering);

}  // namespace tenon
