#include "cpu/denormals.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace tenon::cpu {
namespace {

constexpr double least_normal = std::numeric_limits<float>::min();

/// In rising order of say: a program does as its highest instruction asks.
enum class Effect : std::uint8_t { none, is_slow, matters };

Effect effect_of(const Program& program, const Instruction& instruction) {
  using enum Opcode;
  if (instruction.opcode == constant) {
    const bool is_denormal = instruction.real != 0 && std::abs(instruction.real) < least_normal;
    return is_denormal ? Effect::matters : Effect::none;
  }
  if (operand_count(instruction.opcode) == 0 || !is_float(program.operand_type(instruction))) {
    return Effect::none;
  }
  switch (instruction.opcode) {
    case negate:
    case abs:
    case round:
    case add:
    case subtract:
    case minimum:
    case maximum:
    case select:
      return Effect::none;
    case cast:
      return instruction.type == ElementType::boolean || instruction.type == ElementType::float64
                 ? Effect::matters
                 : Effect::none;
    case divide:
      return program.instructions[instruction.operands[1]].opcode == constant ? Effect::is_slow
                                                                              : Effect::matters;
    case floor:
    case ceil:
    case sqrt:
    case log:
    case power:
    case remainder:
    case equal:
    case less:
    case less_equal:
      return Effect::matters;
    default:
      return Effect::is_slow;
  }
}

template <typename T, typename... Kinds>
constexpr bool is_any_of = (std::is_same_v<T, Kinds> || ...);

template <typename T>
Flushing flushing_of(const T& /*primitive*/) {
  if constexpr (is_any_of<T, Copy, Gather, Scatter, Sort, Scan, Reduce, QuantizedProduct,
                          MaxPoolGradient>) {
    return Flushing::none;
  }
  return is_any_of<T, Softmax, LogSumExp> ? Flushing::operands : Flushing::all;
}

Flushing flushing_of(const Elementwise& elementwise) {
  Effect effect = Effect::none;
  for (const Instruction& instruction : elementwise.program->instructions) {
    effect = std::max(effect, effect_of(*elementwise.program, instruction));
  }
  // A result that underflows is still right, for the step that reads it.
  return effect == Effect::is_slow ? Flushing::operands : Flushing::none;
}

Flushing flushing_of(const Pool& pool) {
  return pool.kind == Pool::Kind::maximum ? Flushing::none : Flushing::all;
}

Flushing flushing_of(const Normalize& normalize) {
  // It divides by the variance, so only an epsilon makes a tiny one as good as 0.
  return normalize.epsilon > 1e8 * least_normal ? Flushing::all : Flushing::none;
}

}  // namespace

Flushing flushing_for(const Operation& operation) {
  return std::visit([](const auto& primitive) { return flushing_of(primitive); },
                    operation.primitive);
}

}  // namespace tenon::cpu
