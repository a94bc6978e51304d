#pragma once

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include "base/types.h"

namespace tenon {

enum class Opcode : std::uint8_t {
  // No operand.
  input,
  constant,
  position,  ///< The element's index in the output's memory, as int64.
  // One operand.
  cast,
  negate,
  abs,
  floor,
  ceil,
  round,  ///< Ties go to the even neighbour.
  sqrt,
  exp,
  log,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  asinh,
  acosh,
  atanh,
  expm1,
  log1p,
  tanh,
  erf,
  sigmoid,
  silu,
  gelu,
  gelu_tanh,
  // Two operands of one type. Integers wrap, and an integer divided by zero gives zero.
  add,
  subtract,
  multiply,
  divide,
  power,
  minimum,  ///< NaN wins, here and in `maximum`.
  maximum,
  remainder,  ///< Of a division that truncates, so it has the sign of the dividend.
  // These five are for integers. A shift by a negative count, or by the type's width or more,
  // moves every bit out; a shift to the right keeps the sign.
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  // Comparisons, which give bool.
  equal,
  less,
  less_equal,
  // Three operands: a bool, the result where it is true, the result where it is false.
  select,
};

std::string_view name_of(Opcode opcode);
int operand_count(Opcode opcode);

struct Instruction {
  Opcode opcode = Opcode::input;
  /// The result's type. Only loads, casts and selects have a half type: arithmetic is in float32.
  ElementType type = ElementType::undefined;
  /// Earlier instructions, by index.
  std::array<int, 3> operands{};
  /// A constant of a float type.
  double real = 0;
  /// A constant of another type, or which input to load.
  int64_t integer = 0;

  /// Constants compare by their bits.
  bool operator==(const Instruction& other) const;
};

/// A formula for one element of an output, given the matching element of each input. The last
/// instruction's result is the output.
struct Program {
  std::vector<Instruction> instructions;

  ElementType result_type() const { return instructions.back().type; }
  ElementType operand_type(const Instruction& instruction) const {
    return instructions[instruction.operands[0]].type;
  }
  bool reads_position() const;

  bool operator==(const Program&) const = default;
};

/// An instruction's result. Operators on Terms append to the program, so a formula reads as one.
struct Term {
  Program* program = nullptr;
  int index = 0;

  ElementType type() const { return program->instructions[index].type; }
  /// A constant of this term's type.
  Term constant(double value) const;
};

/// Throws if the types differ.
void require_one_type(ElementType left, ElementType right);

Term append(Program& program, const Instruction& instruction);
Term load_input(Program& program, size_t input, ElementType type);
/// The row-major position of the result, as an int64.
Term load_position(Program& program);
/// A constant from the one element of `type` at `element`.
Term load_constant(Program& program, ElementType type, const void* element);
Term cast(Term term, ElementType type);
Term apply(Opcode opcode, Term operand);
/// Throws unless both have one type.
Term apply(Opcode opcode, Term left, Term right);
Term select(Term condition, Term if_true, Term if_false);

/// Appends all of `source`, with `inputs` in place of its loads, and returns its result.
Term inline_program(Program& program, const Program& source, std::span<const Term> inputs);

/// The instructions that `result` depends on, as a program that ends with it.
Program finish(Term result);

inline Term operator+(Term left, Term right) {
  return apply(Opcode::add, left, right);
}
inline Term operator-(Term left, Term right) {
  return apply(Opcode::subtract, left, right);
}
inline Term operator*(Term left, Term right) {
  return apply(Opcode::multiply, left, right);
}
inline Term operator/(Term left, Term right) {
  return apply(Opcode::divide, left, right);
}
inline Term operator<(Term left, Term right) {
  return apply(Opcode::less, left, right);
}
inline Term operator+(Term left, double right) {
  return left + left.constant(right);
}
inline Term operator*(Term left, double right) {
  return left * left.constant(right);
}
inline Term operator<(Term left, double right) {
  return left < left.constant(right);
}

/// `term` held between the bounds. NaN stays NaN, and `high` wins if the bounds cross.
Term clamp(Term term, Term low, Term high);

}  // namespace tenon
