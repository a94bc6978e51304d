// Element-wise programs. Most are interpreted over tiles of float32 that stay in the L1 cache, one
// SIMD loop an instruction. Bools and the types of up to 16 bits are held there by their values,
// and int32 by its bits. Any other program uses the reference kernel.

#include <bit>

#include "cpu/steps.h"
#include "cpu/tile_types.h"
#include "primitives/reference.h"

namespace tenon::cpu {
namespace {

using enum ElementType;

constexpr int64_t tile_size = 256;

/// Room for a tile of any type that fits float32.
using SmallTile = std::array<std::uint16_t, tile_size>;

/// True if a register holds the type as memory does.
bool is_held_as_stored(ElementType type) {
  return type == float32 || type == int32;
}

bool suits_tiles(const Program& program, const Instruction& instruction) {
  const ElementType type = instruction.type;
  if (!fits_float32(type) && type != int32) {
    return false;
  }
  if (operand_count(instruction.opcode) == 0 || instruction.opcode == Opcode::select) {
    return true;
  }
  const ElementType from = program.operand_type(instruction);
  if (instruction.opcode == Opcode::cast) {
    // An integer wraps into a narrow one, and a float does not.
    const bool wraps = is_integer(from) && is_integer(type) && is_narrow(type);
    return from == int32 ? type == float32 : !wraps;
  }
  if (from == int32) {
    return instruction.opcode == Opcode::add || instruction.opcode == Opcode::subtract;
  }
  return type == float32 || type == boolean;
}

float held_value(const Instruction& constant) {
  if (constant.type == int32) {
    return std::bit_cast<float>(static_cast<std::int32_t>(constant.integer));
  }
  return is_float(constant.type) ? static_cast<float>(constant.real)
                                 : static_cast<float>(constant.integer);
}

void combine_int32(Opcode opcode, const float* left, const float* right, float* output,
                   int64_t count) {
  // Subtracting is adding the complement and 1.
  const std::uint32_t flip = opcode == Opcode::subtract ? ~0U : 0U;
  for (int64_t i = 0; i < count; ++i) {
    const std::uint32_t addend = (std::bit_cast<std::uint32_t>(right[i]) ^ flip) - flip;
    output[i] = std::bit_cast<float>(std::bit_cast<std::uint32_t>(left[i]) + addend);
  }
}

/// Copies a tile of an input, which may be strided or broadcast.
template <typename Stored>
void gather_tile(const Layout& layout, const Stored* memory, int64_t begin, int64_t count,
                 Stored* tile) {
  for_each_run(layout, begin, begin + count, [&](int64_t position, Run run) {
    const Stored* source = memory + run.offset;
    Stored* target = tile + (position - begin);
    if (run.stride == 1) {
      std::copy_n(source, run.count, target);
    } else if (run.stride == 0) {
      std::fill_n(target, run.count, *source);
    } else {
      for (int64_t i = 0; i < run.count; ++i) {
        target[i] = source[i * run.stride];
      }
    }
  });
}

class TileInterpreter {
 public:
  /// `registers` has a tile for each instruction.
  TileInterpreter(const Kernels& kernels, const Program& program, const Operation& operation,
                  Addresses addresses, float* registers)
      : kernels_(kernels),
        program_(program),
        operation_(operation),
        addresses_(addresses),
        registers_(registers) {
    for (size_t index = 0; index < program.instructions.size(); ++index) {
      const Instruction& instruction = program.instructions[index];
      if (instruction.opcode == Opcode::constant) {
        std::fill_n(registers + index * tile_size, tile_size, held_value(instruction));
      }
    }
  }

  static constexpr size_t max_instructions = 128;

  void run_tile(int64_t begin, int64_t count) {
    const size_t last = program_.instructions.size() - 1;
    const ElementType type = program_.result_type();
    for (size_t index = 0; index < last; ++index) {
      results_[index] =
          execute(program_.instructions[index], begin, count, registers_ + index * tile_size);
    }
    const Instruction& instruction = program_.instructions[last];
    float* own = registers_ + last * tile_size;
    if (is_held_as_stored(type)) {
      float* output = addresses_.output<float>() + begin;
      const float* result =
          instruction.opcode == Opcode::constant ? own : execute(instruction, begin, count, output);
      if (result != output) {
        std::copy_n(result, count, output);
      }
      return;
    }
    // Storing does a last cast by itself.
    const float* result = instruction.opcode == Opcode::cast
                              ? results_[instruction.operands[0]]
                              : execute(instruction, begin, count, own);
    store_floats(type, result, addresses_.output<std::byte>() + begin * width_of(type), count);
  }

 private:
  /// Returns where the result is: in `target`, or where it already was.
  const float* execute(const Instruction& instruction, int64_t begin, int64_t count,
                       float* target) const {
    const auto operand = [&](int index) { return results_[instruction.operands[index]]; };
    if (instruction.opcode == Opcode::input) {
      return load(instruction.integer, begin, count, target);
    }
    if (instruction.opcode == Opcode::cast) {
      return convert(program_.operand_type(instruction), instruction.type, operand(0), target,
                     count);
    }
    if (instruction.opcode == Opcode::select) {
      kernels_.select(operand(0), operand(1), operand(2), target, count);
    } else if (operand_count(instruction.opcode) == 2 && instruction.type == int32) {
      combine_int32(instruction.opcode, operand(0), operand(1), target, count);
    } else if (operand_count(instruction.opcode) == 2) {
      kernels_.binary(instruction.opcode, operand(0), operand(1), target, count);
    } else if (operand_count(instruction.opcode) == 1) {
      kernels_.unary(instruction.opcode, {operand(0)}, {target}, 1, count);
    }
    return target;
  }

  static const float* convert(ElementType from, ElementType to, const float* source, float* target,
                              int64_t count) {
    if (from == int32) {
      load_floats(int32, source, target, count);
    } else if (to == int32) {
      store_floats(int32, source, target, count);
    } else if (to == float32) {
      return source;
    } else {
      SmallTile stored;
      store_floats(to, source, stored.data(), count);
      load_floats(to, stored.data(), target, count);
    }
    return target;
  }

  const float* load(size_t input, int64_t begin, int64_t count, float* target) const {
    const Layout& layout = operation_.inputs[input];
    if (!is_held_as_stored(layout.type)) {
      SmallTile stored;
      if (width_of(layout.type) == 2) {
        gather_tile(layout, addresses_.input<std::uint16_t>(input), begin, count, stored.data());
      } else {
        gather_tile(layout, addresses_.input<std::uint8_t>(input), begin, count,
                    reinterpret_cast<std::uint8_t*>(stored.data()));
      }
      load_floats(layout.type, stored.data(), target, count);
    } else if (layout.rank() == 1 && layout.strides[0] == 1) {
      return addresses_.input<float>(input) + begin;
    } else {
      gather_tile(layout, addresses_.input<float>(input), begin, count, target);
    }
    return target;
  }

  const Kernels& kernels_;
  const Program& program_;
  const Operation& operation_;
  Addresses addresses_;
  float* registers_;
  std::array<const float*, max_instructions> results_{};
};

}  // namespace

Step prepare(const Machine& machine, const Elementwise& elementwise, const Operation& operation) {
  const Program& program = *elementwise.program;
  const int64_t size = operation.output().size();
  const int64_t length = std::ssize(program.instructions);
  const auto suits = [&](const Instruction& instruction) {
    return suits_tiles(program, instruction);
  };
  if (!std::ranges::all_of(program.instructions, suits) ||
      program.instructions.size() > TileInterpreter::max_instructions) {
    return {[=, &machine, &elementwise, &operation](const Launch& launch) {
      machine.for_ranges(
          size, 4 * static_cast<double>(length), [&](int64_t begin, int64_t end, int) {
            reference::run_part(elementwise, operation, launch.addresses, begin, end);
          });
    }};
  }
  const int64_t tiles = ceil_div(size, tile_size);
  const auto cycles_per_tile = static_cast<double>(length * tile_size) / 4;
  ScratchLayout scratch;
  const auto registers = scratch.take(
      length * tile_size, machine.threads_for(static_cast<double>(tiles) * cycles_per_tile));
  const auto run = [=, &machine, &program, &operation](const Launch& launch) {
    machine.for_ranges(tiles, cycles_per_tile, [&](int64_t begin, int64_t end, int slot) {
      TileInterpreter interpreter(machine.kernels, program, operation, launch.addresses,
                                  registers.in(launch, slot));
      for (int64_t start = begin * tile_size; start < std::min(end * tile_size, size);
           start += tile_size) {
        interpreter.run_tile(start, std::min(tile_size, size - start));
      }
    });
  };
  return {run, scratch.bytes()};
}

}  // namespace tenon::cpu
