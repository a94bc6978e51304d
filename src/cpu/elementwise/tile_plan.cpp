#include "cpu/elementwise/tile_plan.h"

#include <cmath>

namespace tenon::cpu {
namespace {

using enum ElementType;

bool is_byte(ElementType type) {
  return type == int8 || type == uint8;
}

constexpr int64_t usual_tile = 512;
/// For a program of bytes, or one that repeats a long row.
constexpr int64_t longest_tile = 2048;

/// For a program that keeps nothing between its loads and its result.
constexpr int64_t streaming_tile = 4096;
/// Fewer elements are not worth a call.
constexpr int64_t least_plane = 64;
/// Filling a table takes as long as this many elements.
constexpr int64_t least_size_for_tables = 1024;

bool repeats_a_row(const Layout& layout) {
  return layout.rank() == 2 && layout.strides[0] == 0 && layout.shape[1] <= longest_tile;
}

/// A tile within one row reads each input in place, or as one number. The second saves more.
bool stays_in_rows(const Operation& operation, int64_t usual) {
  const int64_t row = operation.output().extent(-1);
  const auto fills_rows = [](const Layout& input) {
    return input.rank() > 1 && input.stride(-1) == 0 && input.stride(-2) != 0;
  };
  return operation.output().rank() > 1 &&
         row > (std::ranges::any_of(operation.inputs, fills_rows) ? usual / 4 : usual / 2);
}

/// Tiles start where rows do, if an input repeats a row.
int64_t choose_tile_length(const Operation& operation, int64_t usual, bool is_in_rows) {
  const int64_t row = operation.output().extent(-1);
  if (std::ranges::any_of(operation.inputs, repeats_a_row)) {
    return is_in_rows ? row : usual / row * row;
  }
  if (is_in_rows) {
    const int64_t pieces = std::max<int64_t>((row + usual / 2) / usual, 1);
    return std::min(round_up(ceil_div(row, pieces), 64), row);
  }
  // Rows that are not cut load faster.
  const int64_t unit = 16 * row <= usual ? 16 * row : row;
  return operation.output().rank() > 1 ? usual / unit * unit : usual;
}

enum class Varies : std::uint8_t { never, within_a_tile, from_tile_to_tile };

/// Looks back from an instruction for a chain that one kernel can do.
class Matcher {
 public:
  Matcher(const Program& program, const Operation& operation, bool is_in_rows)
      : all_(program.instructions),
        uses_(all_.size()),
        makes_tables_(operation.output().size() >= least_size_for_tables) {
    for (const Instruction& instruction : all_) {
      origins_.push_back(origin_of(instruction));
      Varies varies =
          instruction.opcode == Opcode::position ? Varies::from_tile_to_tile : Varies::never;
      if (instruction.opcode == Opcode::input) {
        const Layout& layout = operation.inputs[instruction.integer];
        if (std::ranges::count(layout.strides, 0) != layout.rank()) {
          varies = repeats_a_row(layout) ? Varies::within_a_tile : Varies::from_tile_to_tile;
        }
      }
      bool is_number = instruction.opcode != Opcode::position;
      if (instruction.opcode == Opcode::input && varies != Varies::never) {
        is_number = is_in_rows && operation.inputs[instruction.integer].stride(-1) == 0;
      }
      for (int i = 0; i < operand_count(instruction.opcode); ++i) {
        is_number = is_number && is_number_[instruction.operands[i]];
        ++uses_[instruction.operands[i]];
        varies = std::max(varies, varies_[instruction.operands[i]]);
      }
      varies_.push_back(varies);
      is_number_.push_back(is_number);
    }
  }

  Varies varies(int index) const { return varies_[index]; }
  bool is_number(int index) const { return is_number_[index]; }

  Move best_move(int result) const {
    for (const auto match :
         {&Matcher::match_look_up, &Matcher::match_quantize, &Matcher::match_dequantize,
          &Matcher::match_gated_ramp, &Matcher::match_ramp}) {
      Move move{.result = result, .source = result};
      if ((this->*match)(move)) {
        return move;
      }
    }
    return {.result = result};
  }

 private:
  static constexpr int constants_only = -1;
  static constexpr int no_single_byte = -2;

  /// The earliest byte of which the next instruction is a function.
  int origin_of(const Instruction& instruction) const {
    const int operands = operand_count(instruction.opcode);
    int origin =
        operands > 0 || instruction.opcode == Opcode::constant ? constants_only : no_single_byte;
    for (int i = 0; i < operands; ++i) {
      if (const int own = origins_[instruction.operands[i]]; own != constants_only) {
        origin = origin == constants_only || origin == own ? own : no_single_byte;
      }
    }
    const bool starts_anew = origin == no_single_byte && is_byte(instruction.type);
    return starts_anew ? static_cast<int>(origins_.size()) : origin;
  }

  /// Arithmetic on the bytes themselves is quicker than a table, so it takes only a cast back to
  /// them.
  bool match_look_up(Move& move) const {
    const Instruction& result = all_[move.result];
    move.kind = Move::Kind::look_up;
    move.source = origins_[move.result];
    return makes_tables_ && is_byte(result.type) && result.opcode == Opcode::cast &&
           move.source >= 0 && move.source < result.operands[0];
  }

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

  /// float64's ramp takes only numbers.
  bool may_be_parameter(int index) const {
    return all_[index].type == float32 || (all_[index].type == float64 && is_number_[index]);
  }

  /// Takes in an instruction whose second operand, the `parameter`, is a number.
  bool take_binary(Move& move, Opcode opcode, int& parameter) const {
    const Instruction& instruction = all_[move.source];
    if (!comes_from(move, opcode) || !may_be_parameter(instruction.operands[1]) ||
        !is_number_[instruction.operands[1]]) {
      return false;
    }
    parameter = instruction.operands[1];
    move.source = instruction.operands[0];
    return true;
  }

  /// The same for a sum or a product, whose other operand may vary.
  bool take_either(Move& move, Opcode opcode, int& parameter) const {
    const Instruction& instruction = all_[move.source];
    if (!comes_from(move, opcode)) {
      return false;
    }
    const auto [first, second, none] = instruction.operands;
    const auto rank = [&](int index) { return std::tuple(!is_number_[index], varies_[index]); };
    const bool swaps = rank(first) < rank(second) ||
                       (rank(first) == rank(second) && all_[second].opcode == Opcode::multiply);
    if (!may_be_parameter(swaps ? first : second)) {
      return false;
    }
    move.source = swaps ? second : first;
    parameter = swaps ? first : second;
    return true;
  }

  /// A norm takes off its mean first.
  bool take_shift(Move& move) const {
    if (!comes_from(move, Opcode::subtract) || !may_be_parameter(all_[move.source].operands[1])) {
      return take_either(move, Opcode::add, move.shift);
    }
    move.subtracts = true;
    move.shift = all_[move.source].operands[1];
    move.source = all_[move.source].operands[0];
    return true;
  }

  /// A bound must be a constant, and not NaN.
  bool take_bound(Move& move, Opcode opcode, int& bound) const {
    const Instruction& other = all_[all_[move.source].operands[1]];
    return other.opcode == Opcode::constant && !std::isnan(other.real) &&
           take_binary(move, opcode, bound);
  }

  bool take_clamp(Move& move) const {
    Move longer = move;
    if (!take_bound(longer, Opcode::minimum, longer.high) ||
        !take_bound(longer, Opcode::maximum, longer.low) ||
        all_[longer.low].real > all_[longer.high].real) {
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
    if (!is_byte(quants.type) || !take_unary(move, Opcode::cast) ||
        all_[move.source].type != float32 || !take_clamp(move) ||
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
           is_byte(all_[move.source].type) &&
           is_quantized_or_none(move.addend, all_[move.source].type);
  }

  /// One operation on whole registers has a quicker loop of its own.
  bool match_ramp(Move& move) const {
    const bool clamps = take_clamp(move);
    const bool rectifies = !clamps && take_bound(move, Opcode::maximum, move.low);
    const bool adds = take_either(move, Opcode::add, move.addend);
    const bool multiplies = take_either(move, Opcode::multiply, move.factor);
    const bool shifts = multiplies && take_shift(move);
    move.kind = Move::Kind::ramp;
    const int parameter = std::max(move.addend, move.factor);
    return clamps || shifts || (adds && multiplies) ||
           (parameter >= 0 && (rectifies || is_number_[parameter]));
  }

  /// x * clamp(...), as in a hard swish.
  bool match_gated_ramp(Move& move) const {
    const Instruction& product = all_[move.result];
    for (int side = 0; side < 2 && product.opcode == Opcode::multiply && product.type == float32;
         ++side) {
      move = {.result = move.result,
              .source = product.operands[side],
              .gate = product.operands[1 - side]};
      if (match_ramp(move) && move.low >= 0) {
        return true;
      }
    }
    return false;
  }

  const std::vector<Instruction>& all_;
  std::vector<int> uses_;
  std::vector<Varies> varies_;
  std::vector<bool> is_number_;
  std::vector<int> origins_;
  bool makes_tables_;
};

/// The results that a move reads.
std::vector<int> operands_of(const Move& move, const Instruction& instruction) {
  if (move.kind == Move::Kind::plain) {
    return {instruction.operands.begin(),
            instruction.operands.begin() + operand_count(instruction.opcode)};
  }
  std::vector<int> operands = {move.source, move.factor, move.addend, move.gate,
                               move.shift,  move.low,    move.high};
  std::erase(operands, -1);
  return operands;
}

/// What lies between a look-up's source and its result.
Program function_of(const Move& move, Program program) {
  Instruction& source = program.instructions[move.source];
  source = {Opcode::input, source.type};
  return finish({&program, move.result});
}

/// A register is used again once its last reader has run, so that a long program stays in the L1
/// cache. That of an input is not, since it may serve the next tile. Returns how many there are.
int assign_registers(const Program& program, std::vector<Move>& once, std::vector<Move>& each) {
  int count = 0;
  for (Move& move : once) {
    move.slot = count++;
  }
  std::vector<int> last_reader(program.instructions.size());
  for (const Move& move : each) {
    for (const int operand : operands_of(move, program.instructions[move.result])) {
      last_reader[operand] = move.result;
    }
  }
  std::vector<const Move*> holders;
  for (Move& move : each) {
    const bool is_load = program.instructions[move.result].opcode == Opcode::input;
    const auto spent = std::ranges::find_if(
        holders, [&](const Move* holder) { return last_reader[holder->result] < move.result; });
    if (is_load || spent == holders.end()) {
      move.slot = count++;
    } else {
      move.slot = (*spent)->slot;
      holders.erase(spent);
    }
    if (!is_load) {
      holders.push_back(&move);
    }
  }
  return count;
}

Loop loop_of(const Kernels& kernels, const Program& program, const Instruction& instruction) {
  const int operands = operand_count(instruction.opcode);
  if (operands == 0) {
    const bool is_result = &instruction == &program.instructions.back();
    return instruction.type == boolean && is_result ? kernels.cast_for(boolean, boolean) : nullptr;
  }
  const ElementType type = program.instructions[instruction.operands[operands - 1]].type;
  if (instruction.opcode == Opcode::cast) {
    return kernels.cast_for(type, instruction.type);
  }
  const Loop loop = kernels.loop_for(instruction.opcode, type);
  return loop == nullptr ? kernels.float64_function_for(instruction.opcode, type) : loop;
}

bool lies_side_by_side(const Layout& input, bool is_in_rows) {
  return (is_in_rows || input.rank() == 1) && input.stride(-1) == 1;
}

/// A rough count for one element.
double cycles_of(const Move& move, const Program& program) {
  const Instruction& instruction = program.instructions[move.result];
  const bool is_quick = move.operand_count == 0 || move.loop != nullptr ||
                        instruction.type == float32 || is_half(instruction.type);
  return is_quick ? 0.25 : 20;
}

void choose_load(Move& load, const Layout& layout, bool is_number, bool is_in_rows) {
  load.is_direct = is_number || lies_side_by_side(layout, is_in_rows);
  load.takes_rows = !is_in_rows && layout.rank() > 1 && !layout.is_row_major() &&
                    layout.extent(-1) * layout.extent(-2) >= least_plane;
}

bool reads_whole(const Move& move, int operand) {
  return !move.makes_one && (move.kind == Move::Kind::plain || operand == move.source);
}

}  // namespace

TilePlan::TilePlan(const Kernels& kernels, const Program& program, const Operation& operation) {
  int64_t widest = 1;
  for (const Instruction& instruction : program.instructions) {
    widest = std::max(widest, width_of(instruction.type));
  }
  const int64_t usual = widest == 1 ? longest_tile : usual_tile;
  const bool is_in_rows = stays_in_rows(operation, usual);
  tile_length = choose_tile_length(operation, usual, is_in_rows);
  stretch = is_in_rows ? operation.output().extent(-1) : operation.output().size();
  period = std::ranges::any_of(operation.inputs, repeats_a_row) ? operation.output().extent(-1) : 1;
  register_bytes = round_up(std::min(tile_length, operation.output().size()) * widest, 64);
  const Matcher matcher(program, operation, is_in_rows);
  const int last = static_cast<int>(program.instructions.size()) - 1;
  is_number.resize(last + 1);
  std::vector<bool> is_needed(last + 1);
  std::vector<bool> is_needed_whole(last + 1);
  is_needed_whole[last] = true;
  for (int index = last; index >= 0; --index) {
    if (index != last && !is_needed[index]) {
      continue;
    }
    Move move = matcher.best_move(index);
    if (move.kind == Move::Kind::plain) {
      move.operand_count = operand_count(program.instructions[index].opcode);
      move.loop = loop_of(kernels, program, program.instructions[index]);
    }
    if (move.kind == Move::Kind::look_up) {
      move.table = static_cast<int>(tables.size());
      tables.push_back(function_of(move, program));
    }
    is_number[index] = matcher.is_number(index);
    move.width = width_of(program.instructions[index].type);
    if (program.instructions[index].opcode == Opcode::input && move.loop == nullptr) {
      choose_load(move, operation.inputs[program.instructions[index].integer], is_number[index],
                  is_in_rows);
    }
    move.makes_one = is_number[index] && !is_needed_whole[index];
    for (const int operand : operands_of(move, program.instructions[index])) {
      is_needed[operand] = true;
      is_needed_whole[operand] = is_needed_whole[operand] || reads_whole(move, operand);
    }
    (index == last || matcher.varies(index) == Varies::from_tile_to_tile ? each : once)
        .push_back(move);
  }
  std::ranges::reverse(once);
  std::ranges::reverse(each);
  registers = assign_registers(program, once, each);
  const auto fills_no_register = [&](const Move& move) {
    return move.makes_one || move.result == last || (move.is_direct && !is_number[move.result]);
  };
  const bool streams = std::ranges::all_of(once, fills_no_register) &&
                       std::ranges::all_of(each, fills_no_register) && period == 1;
  if (streams && stretch > tile_length) {
    tile_length = round_up(ceil_div(stretch, ceil_div(stretch, streaming_tile)), 64);
  }
  for (const Move& move : each) {
    cycles_per_tile +=
        cycles_of(move, program) * static_cast<double>(move.makes_one ? 1 : tile_length);
  }
}

}  // namespace tenon::cpu
