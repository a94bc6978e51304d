// Interprets a program one instruction at a time over a tile of elements. Floats are held as
// float64 and everything else as int64, and each result is rounded or wrapped to its own type.

#include <numeric>

#include "primitives/reference.h"
#include "primitives/reference/opcodes.h"

namespace tenon::reference {
namespace {

using std::uint64_t;

constexpr int64_t tile_size = 128;

/// One instruction's results. Its type says which member holds them.
struct Register {
  std::span<double> reals;
  std::span<int64_t> integers;
};

template <typename Number>
bool compare(Opcode opcode, Number left, Number right) {
  if (opcode == Opcode::equal) {
    return left == right;
  }
  return opcode == Opcode::less ? left < right : left <= right;
}

class Interpreter {
 public:
  /// The registers hold `longest` elements, so a long program on a small tensor needs little.
  Interpreter(const Program& program, const Operation& operation, Addresses addresses,
              size_t longest)
      : program_(program),
        operation_(operation),
        addresses_(addresses),
        registers_(program.instructions.size()),
        reals_(std::make_unique_for_overwrite<double[]>(registers_.size() * longest)),
        integers_(std::make_unique_for_overwrite<int64_t[]>(registers_.size() * longest)) {
    for (size_t i = 0; i < registers_.size(); ++i) {
      registers_[i] = {{reals_.get() + i * longest, longest},
                       {integers_.get() + i * longest, longest}};
    }
  }

  void run_tile(int64_t begin, int64_t count) {
    begin_ = begin;
    count_ = count;
    const size_t length = program_.instructions.size();
    for (size_t i = 0; i < length; ++i) {
      execute(program_.instructions[i], registers_[i]);
    }
    store(program_.result_type(), registers_[length - 1], operation_.output().type,
          addresses_.output(), begin);
  }

 private:
  static void load(ElementType type, const void* memory, Run run, Register& into, int64_t at) {
    if (is_float(type)) {
      load_elements(type, memory, run, into.reals.data() + at);
    } else {
      load_elements(type, memory, run, into.integers.data() + at);
    }
  }

  void store(ElementType held, const Register& from, ElementType type, void* memory,
             int64_t offset) const {
    if (is_float(held)) {
      store_elements(type, memory, {offset, count_}, from.reals.data());
    } else if (held == ElementType::uint64 && is_float(type)) {
      std::array<double, tile_size> reals{};
      load_elements(held, from.integers.data(), {0, count_}, reals.data());
      store_elements(type, memory, {offset, count_}, reals.data());
    } else {
      store_elements(type, memory, {offset, count_}, from.integers.data());
    }
  }

  /// Converts by way of memory, which also rounds and wraps.
  void convert(ElementType held, const Register& from, ElementType type, Register& into) const {
    std::array<int64_t, tile_size> memory;
    store(held, from, type, memory.data(), 0);
    load(type, memory.data(), {0, count_}, into, 0);
  }

  void execute(const Instruction& instruction, Register& result) const {
    switch (instruction.opcode) {
      case Opcode::input:
        for_each_run(operation_.inputs[instruction.integer], begin_, begin_ + count_,
                     [&](int64_t position, Run run) {
                       load(instruction.type, addresses_.input(instruction.integer), run, result,
                            position - begin_);
                     });
        return;
      case Opcode::constant:
        std::fill_n(result.reals.begin(), count_, instruction.real);
        std::fill_n(result.integers.begin(), count_, instruction.integer);
        return;
      case Opcode::position:
        std::iota(result.integers.begin(), result.integers.begin() + count_, begin_);
        return;
      case Opcode::cast:
        convert(program_.operand_type(instruction), operand(instruction, 0), instruction.type,
                result);
        return;
      case Opcode::select:
        choose(instruction, result);
        return;
      case Opcode::equal:
      case Opcode::less:
      case Opcode::less_equal:
        compare_operands(instruction, result);
        return;
      default:
        calculate(instruction, result);
        if (width_of(instruction.type) < 8) {
          convert(instruction.type, result, instruction.type, result);
        }
    }
  }

  const Register& operand(const Instruction& instruction, int index) const {
    return registers_[instruction.operands[std::min(index, operand_count(instruction.opcode) - 1)]];
  }

  void choose(const Instruction& instruction, Register& result) const {
    const Register& condition = operand(instruction, 0);
    const Register& if_true = operand(instruction, 1);
    const Register& if_false = operand(instruction, 2);
    const bool real = is_float(instruction.type);
    for (int64_t i = 0; i < count_; ++i) {
      const Register& chosen = condition.integers[i] != 0 ? if_true : if_false;
      if (real) {
        result.reals[i] = chosen.reals[i];
      } else {
        result.integers[i] = chosen.integers[i];
      }
    }
  }

  void compare_operands(const Instruction& instruction, Register& result) const {
    const Register& left = operand(instruction, 0);
    const Register& right = operand(instruction, 1);
    const ElementType type = program_.operand_type(instruction);
    const bool real = is_float(type);
    for (int64_t i = 0; i < count_; ++i) {
      bool holds = false;
      if (real) {
        holds = compare(instruction.opcode, left.reals[i], right.reals[i]);
      } else if (type == ElementType::uint64) {
        holds = compare<uint64_t>(instruction.opcode, left.integers[i], right.integers[i]);
      } else {
        holds = compare(instruction.opcode, left.integers[i], right.integers[i]);
      }
      result.integers[i] = holds ? 1 : 0;
    }
  }

  void calculate(const Instruction& instruction, Register& result) const {
    const Register& left = operand(instruction, 0);
    const Register& right = operand(instruction, 1);
    const Opcode opcode = instruction.opcode;
    if (!is_float(instruction.type)) {
      apply_integers(opcode, left.integers.data(), right.integers.data(),
                     is_signed_integer(instruction.type), result.integers.data(), count_);
      return;
    }
    const bool unary = operand_count(opcode) == 1;
    for (int64_t i = 0; i < count_; ++i) {
      result.reals[i] = unary ? apply_unary(opcode, left.reals[i])
                              : apply_binary(opcode, left.reals[i], right.reals[i]);
    }
  }

  const Program& program_;
  const Operation& operation_;
  Addresses addresses_;
  std::vector<Register> registers_;
  std::unique_ptr<double[]> reals_;
  std::unique_ptr<int64_t[]> integers_;
  int64_t begin_ = 0;
  int64_t count_ = 0;
};

}  // namespace

void run_part(const Elementwise& elementwise, const Operation& operation, Addresses addresses,
              int64_t begin, int64_t end) {
  Interpreter interpreter(*elementwise.program, operation, addresses,
                          std::clamp<int64_t>(end - begin, 0, tile_size));
  InterruptionPoll poll;
  for (int64_t start = begin; start < end; start += tile_size) {
    poll.count(tile_size * std::ssize(elementwise.program->instructions));
    interpreter.run_tile(start, std::min(tile_size, end - start));
  }
}

}  // namespace tenon::reference
