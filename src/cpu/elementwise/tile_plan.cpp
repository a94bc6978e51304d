#include "cpu/elementwise/tile_plan.h"

namespace tenon::cpu {
namespace {

using enum ElementType;

bool is_byte(ElementType type) {
  return type == int8 || type == uint8;
}

constexpr int64_t usual_tile = 512;

bool repeats_a_row(const Layout& layout) {
  return layout.rank() == 2 && layout.strides[0] == 0 && layout.shape[1] <= usual_tile;
}

enum class Varies : std::uint8_t { never, within_a_tile, from_tile_to_tile };

/// Looks back from an instruction for a chain that one kernel can do.
class Matcher {
 public:
  Matcher(const Program& program, const Operation& operation)
      : all_(program.instructions), uses_(all_.size()) {
    for (const Instruction& instruction : all_) {
      Varies varies =
          instruction.opcode == Opcode::position ? Varies::from_tile_to_tile : Varies::never;
      if (instruction.opcode == Opcode::input) {
        const Layout& layout = operation.inputs[instruction.integer];
        if (std::ranges::count(layout.strides, 0) != layout.rank()) {
          varies = repeats_a_row(layout) ? Varies::within_a_tile : Varies::from_tile_to_tile;
        }
      }
      for (int i = 0; i < operand_count(instruction.opcode); ++i) {
        ++uses_[instruction.operands[i]];
        varies = std::max(varies, varies_[instruction.operands[i]]);
      }
      varies_.push_back(varies);
    }
  }

  Varies varies(int index) const { return varies_[index]; }

  Move best_move(int result) const {
    for (const auto match :
         {&Matcher::match_quantize, &Matcher::match_dequantize, &Matcher::match_ramp}) {
      Move move{.result = result, .source = result};
      if ((this->*match)(move)) {
        return move;
      }
    }
    return {.result = result};
  }

 private:
  /// True if the move's source is made by `opcode`, and nothing outside the move needs it.
  bool comes_from(const Move& move, Opcode opcode) const {
    return all_[move.source].opcode == opcode &&
           (move.source == move.result || uses_[move.source] == 1);
  }

  bool take_unary(Move& move, Opcode opcode) const {
    if (!comes_from(move, opcode)) {
      return false;
    }
    move.source = all_[move.source].operands[0];
    return true;
  }

  /// Takes in an instruction of float32 whose second operand, the `parameter`, never varies.
  bool take_binary(Move& move, Opcode opcode, int& parameter) const {
    const Instruction& instruction = all_[move.source];
    if (!comes_from(move, opcode) || instruction.type != float32 ||
        varies_[instruction.operands[1]] != Varies::never) {
      return false;
    }
    parameter = instruction.operands[1];
    move.source = instruction.operands[0];
    return true;
  }

  /// The bounds must be constants, and not NaN.
  bool take_clamp(Move& move) const {
    const auto is_constant = [&](int index) { return all_[index].opcode == Opcode::constant; };
    Move longer = move;
    if (!take_binary(longer, Opcode::minimum, longer.high) ||
        !take_binary(longer, Opcode::maximum, longer.low) || !is_constant(longer.low) ||
        !is_constant(longer.high) || !(all_[longer.low].real <= all_[longer.high].real)) {
      return false;
    }
    move = longer;
    return true;
  }

  bool is_quantized_or_none(int index, ElementType type) const {
    return index < 0 ||
           (all_[index].opcode == Opcode::cast && all_[all_[index].operands[0]].type == type);
  }

  bool match_quantize(Move& move) const {
    const Quantization quants{all_[move.result].type};
    if (move.result + 1 != std::ssize(all_) || !is_byte(quants.type) ||
        !take_unary(move, Opcode::cast) || !take_clamp(move) ||
        all_[move.low].real != quants.lowest() || all_[move.high].real != quants.highest()) {
      return false;
    }
    take_binary(move, Opcode::add, move.addend);
    if (!is_quantized_or_none(move.addend, quants.type) || !take_unary(move, Opcode::round)) {
      return false;
    }
    take_binary(move, Opcode::divide, move.factor);
    move.kind = Move::Kind::quantize;
    return true;
  }

  bool match_dequantize(Move& move) const {
    take_binary(move, Opcode::multiply, move.factor);
    take_binary(move, Opcode::subtract, move.addend);
    move.kind = Move::Kind::dequantize;
    return all_[move.result].type == float32 && take_unary(move, Opcode::cast) &&
           all_[move.source].opcode == Opcode::input && is_byte(all_[move.source].type) &&
           is_quantized_or_none(move.addend, all_[move.source].type);
  }

  bool match_ramp(Move& move) const {
    const bool clamps = take_clamp(move);
    const bool adds = take_binary(move, Opcode::add, move.addend);
    const bool multiplies = take_binary(move, Opcode::multiply, move.factor);
    move.kind = Move::Kind::ramp;
    return clamps || adds || multiplies;
  }

  const std::vector<Instruction>& all_;
  std::vector<int> uses_;
  std::vector<Varies> varies_;
};

/// The results that a move reads.
std::vector<int> operands_of(const Move& move, const Instruction& instruction) {
  if (move.kind == Move::Kind::plain) {
    return {instruction.operands.begin(),
            instruction.operands.begin() + operand_count(instruction.opcode)};
  }
  // Dequantising reads its input from memory.
  std::vector<int> operands = {move.kind == Move::Kind::dequantize ? -1 : move.source, move.factor,
                               move.addend, move.low, move.high};
  std::erase(operands, -1);
  return operands;
}

Loop loop_of(const Kernels& kernels, const Program& program, const Instruction& instruction) {
  const int operands = operand_count(instruction.opcode);
  if (operands == 0) {
    return instruction.type == boolean ? kernels.cast_for(boolean, boolean) : nullptr;
  }
  const ElementType type = program.instructions[instruction.operands[operands - 1]].type;
  return instruction.opcode == Opcode::cast ? kernels.cast_for(type, instruction.type)
                                            : kernels.loop_for(instruction.opcode, type);
}

/// A rough count for one element.
double cycles_of(const Move& move, const Program& program) {
  const Instruction& instruction = program.instructions[move.result];
  const bool is_quick = move.operand_count == 0 || move.loop != nullptr ||
                        instruction.type == float32 || is_half(instruction.type);
  return is_quick ? 0.25 : 20;
}

}  // namespace

TilePlan::TilePlan(const Kernels& kernels, const Program& program, const Operation& operation) {
  int64_t widest = 1;
  for (const Instruction& instruction : program.instructions) {
    widest = std::max(widest, width_of(instruction.type));
  }
  const int64_t most = widest == 1 ? longest_tile : usual_tile;
  tile_length = most;
  for (const Layout& input : operation.inputs) {
    if (repeats_a_row(input)) {
      tile_length = most / input.shape[1] * input.shape[1];
    }
  }
  register_bytes = round_up(std::min(most, operation.output().size()) * widest, 64);
  const Matcher matcher(program, operation);
  const int last = static_cast<int>(program.instructions.size()) - 1;
  std::vector<bool> is_needed(last + 1);
  for (int index = last; index >= 0; --index) {
    if (index != last && !is_needed[index]) {
      continue;
    }
    Move move = matcher.best_move(index);
    if (move.kind == Move::Kind::plain) {
      move.operand_count = operand_count(program.instructions[index].opcode);
      move.loop = loop_of(kernels, program, program.instructions[index]);
    }
    for (const int operand : operands_of(move, program.instructions[index])) {
      is_needed[operand] = true;
    }
    (index == last || matcher.varies(index) == Varies::from_tile_to_tile ? each : once)
        .push_back(move);
  }
  std::ranges::reverse(once);
  std::ranges::reverse(each);
  for (const Move& move : each) {
    cycles_per_tile += cycles_of(move, program) * static_cast<double>(tile_length);
  }
}

}  // namespace tenon::cpu
