#include "primitives/program.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/numeric/elements.h"

namespace tenon {

std::string_view name_of(Opcode opcode) {
  static constexpr auto names = std::to_array<std::string_view>({
      "input",      "constant",    "position",  "cast",      "negate",     "abs",      "floor",
      "ceil",       "round",       "sqrt",      "exp",       "log",        "sin",      "cos",
      "tan",        "asin",        "acos",      "atan",      "sinh",       "cosh",     "asinh",
      "acosh",      "atanh",       "expm1",     "log1p",     "tanh",       "erf",      "sigmoid",
      "silu",       "gelu",        "gelu_tanh", "add",       "subtract",   "multiply", "divide",
      "power",      "minimum",     "maximum",   "remainder", "bit_and",    "bit_or",   "bit_xor",
      "shift_left", "shift_right", "equal",     "less",      "less_equal", "select",
  });
  static_assert(names.size() == static_cast<size_t>(Opcode::select) + 1);
  return names[static_cast<size_t>(opcode)];
}

int operand_count(Opcode opcode) {
  if (opcode < Opcode::cast) {
    return 0;
  }
  if (opcode < Opcode::add) {
    return 1;
  }
  return opcode < Opcode::select ? 2 : 3;
}

void require_one_type(ElementType left, ElementType right) {
  if (left != right) {
    fail(ErrorCode::invalid_graph, "its inputs are {} and {}, but must have one type; add a Cast",
         name_of(left), name_of(right));
  }
}

bool Instruction::operator==(const Instruction& other) const {
  return opcode == other.opcode && type == other.type && operands == other.operands &&
         std::bit_cast<int64_t>(real) == std::bit_cast<int64_t>(other.real) &&
         integer == other.integer;
}

bool Program::reads_position() const {
  return std::ranges::count(instructions, Opcode::position, &Instruction::opcode) > 0;
}

Term append(Program& program, const Instruction& instruction) {
  program.instructions.push_back(instruction);
  return {&program, static_cast<int>(program.instructions.size()) - 1};
}

Term Term::constant(double value) const {
  if (is_opaque(type())) {
    if (value != 0) {
      fail(ErrorCode::invalid_argument, "it cannot compute in {}", name_of(type()));
    }
    return append(*program, {Opcode::constant, type()});
  }
  // Stored and loaded, so that it is rounded to the type.
  int64_t element = 0;
  store_elements(type(), &element, {.count = 1}, &value);
  return load_constant(*program, type(), &element);
}

Term load_input(Program& program, size_t input, ElementType type) {
  return append(program, {.type = type, .integer = static_cast<int64_t>(input)});
}

Term load_position(Program& program) {
  return append(program, {Opcode::position, ElementType::int64});
}

Term load_constant(Program& program, ElementType type, const void* element) {
  Instruction instruction{.opcode = Opcode::constant, .type = type};
  if (is_float(type)) {
    load_elements(type, element, {.count = 1}, &instruction.real);
  } else {
    load_elements(type, element, {.count = 1}, &instruction.integer);
  }
  return append(program, instruction);
}

Term cast(Term term, ElementType type) {
  return term.type() == type ? term : append(*term.program, {Opcode::cast, type, {term.index}});
}

Term apply(Opcode opcode, Term operand) {
  return append(*operand.program, {opcode, operand.type(), {operand.index}});
}

Term apply(Opcode opcode, Term left, Term right) {
  require_one_type(left.type(), right.type());
  const ElementType type = opcode >= Opcode::equal ? ElementType::boolean : left.type();
  return append(*left.program, {opcode, type, {left.index, right.index}});
}

Term select(Term condition, Term if_true, Term if_false) {
  require_one_type(if_true.type(), if_false.type());
  return append(*condition.program,
                {Opcode::select, if_true.type(), {condition.index, if_true.index, if_false.index}});
}

Term clamp(Term term, Term low, Term high) {
  return apply(Opcode::minimum, apply(Opcode::maximum, term, low), high);
}

Term inline_program(Program& program, const Program& source, std::span<const Term> inputs) {
  std::vector<Term> results;
  for (Instruction instruction : source.instructions) {
    for (int i = 0; i < operand_count(instruction.opcode); ++i) {
      instruction.operands[i] = results[instruction.operands[i]].index;
    }
    const bool is_load = instruction.opcode == Opcode::input;
    results.push_back(is_load ? inputs[instruction.integer] : append(program, instruction));
  }
  return results.back();
}

Program finish(Term result) {
  const std::vector<Instruction>& all = result.program->instructions;
  std::vector<bool> needed(result.index + 1);
  needed[result.index] = true;
  for (int index = result.index; index >= 0; --index) {
    for (int i = 0; needed[index] && i < operand_count(all[index].opcode); ++i) {
      needed[all[index].operands[i]] = true;
    }
  }
  Program program;
  std::vector<int> new_index(needed.size());
  for (int index = 0; index <= result.index; ++index) {
    if (needed[index]) {
      Instruction instruction = all[index];
      for (int i = 0; i < operand_count(instruction.opcode); ++i) {
        instruction.operands[i] = new_index[instruction.operands[i]];
      }
      new_index[index] = append(program, instruction).index;
    }
  }
  return program;
}

}  // namespace tenon
