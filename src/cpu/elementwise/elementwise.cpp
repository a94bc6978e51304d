// Element-wise programs. Most are interpreted over tiles of float32 that stay in the L1 cache, one
// SIMD loop for each instruction or short chain of them. Bools and the types of up to 16 bits are
// held there by their values, and 32-bit integers by their bits. Any other program uses the
// reference kernel.

#include <bit>

#include "cpu/device/steps.h"
#include "cpu/elementwise/tile_plan.h"
#include "cpu/elementwise/tile_types.h"
#include "primitives/reference.h"

namespace tenon::cpu {
namespace {

using enum ElementType;

constexpr int64_t tile_size = TilePlan::longest_tile;

/// Room for a tile of any type that fits float32.
using SmallTile = std::array<std::uint16_t, tile_size>;

/// True if a register holds the type as memory does.
bool is_held_as_stored(ElementType type) {
  return type == float32 || type == int32 || type == uint32;
}

bool suits_tiles(const Program& program, const Instruction& instruction) {
  const ElementType type = instruction.type;
  if (!fits_float32(type) && !is_held_as_stored(type)) {
    return false;
  }
  if (operand_count(instruction.opcode) == 0 || instruction.opcode == Opcode::select) {
    return true;
  }
  const ElementType from = program.operand_type(instruction);
  if (from == uint32 || type == uint32) {
    // What a dropout's hash needs.
    const auto served = {Opcode::bit_xor, Opcode::multiply, Opcode::shift_right,
                         Opcode::less_equal};
    const bool has_fixed_count =
        program.instructions[instruction.operands[1]].opcode == Opcode::constant;
    return std::ranges::count(served, instruction.opcode) > 0 &&
           (instruction.opcode != Opcode::shift_right || has_fixed_count);
  }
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
  if (constant.type == int32 || constant.type == uint32) {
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

void combine_uint32(Opcode opcode, const float* left, const float* right, float* output,
                    int64_t count) {
  using std::uint32_t;
  const auto combine = [&](auto function) {
    for (int64_t i = 0; i < count; ++i) {
      output[i] = std::bit_cast<float>(
          function(std::bit_cast<uint32_t>(left[i]), std::bit_cast<uint32_t>(right[i])));
    }
  };
  if (opcode == Opcode::bit_xor) {
    combine(std::bit_xor());
  } else if (opcode == Opcode::multiply) {
    combine(std::multiplies());
  } else if (opcode == Opcode::less_equal) {
    combine([](uint32_t first, uint32_t second) { return first <= second ? 1.0F : 0.0F; });
  } else {
    const auto shift = std::bit_cast<uint32_t>(right[0]);
    combine([=](uint32_t value, uint32_t /*same*/) { return shift < 32 ? value >> shift : 0; });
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

/// The same, unless the tile lies in one piece in memory.
template <typename Stored>
const Stored* find_tile(const Layout& layout, const Stored* memory, int64_t begin, int64_t count,
                        Stored* buffer) {
  if (layout.stride(-1) == 1 && layout.rank() == 1) {
    return memory + begin;
  }
  if (layout.stride(-1) == 1 && begin % layout.extent(-1) + count <= layout.extent(-1)) {
    return memory + layout.offset_at(begin, layout.rank());
  }
  gather_tile(layout, memory, begin, count, buffer);
  return buffer;
}

class TileInterpreter {
 public:
  /// `registers` has a tile for each instruction.
  TileInterpreter(const Kernels& kernels, const Program& program, const TilePlan& plan,
                  const Operation& operation, Addresses addresses, float* registers)
      : kernels_(kernels),
        program_(program),
        plan_(plan),
        operation_(operation),
        addresses_(addresses),
        registers_(registers) {
    const int64_t count = std::min(plan.tile_length, operation.output().size());
    for (const Move& move : plan.once) {
      results_[move.result] = make(move, 0, count, register_of(move));
    }
  }

  static constexpr size_t max_instructions = 128;

  void run_tile(int64_t begin, int64_t count) {
    for (const Move& move : std::span(plan_.each).first(plan_.each.size() - 1)) {
      results_[move.result] = make(move, begin, count, register_of(move));
    }
    const Move& move = plan_.each.back();
    const Instruction& instruction = program_.instructions.back();
    if (is_held_as_stored(instruction.type)) {
      float* output = addresses_.output<float>() + begin;
      if (const float* result = make(move, begin, count, output); result != output) {
        std::copy_n(result, count, output);
      }
      return;
    }
    std::byte* output = addresses_.output<std::byte>() + begin * width_of(instruction.type);
    if (move.kind == Move::Kind::quantize) {
      kernels_.quantize_row(quantization_of(move, instruction.type), results_[move.source], output,
                            count);
      return;
    }
    // Storing does a last cast by itself.
    const float* result = instruction.opcode == Opcode::cast
                              ? results_[instruction.operands[0]]
                              : make(move, begin, count, register_of(move));
    store_floats(kernels_, instruction.type, result, output, count);
  }

 private:
  float* register_of(const Move& move) const { return registers_ + move.result * tile_size; }

  float number(int index, float fallback) const { return index < 0 ? fallback : *results_[index]; }

  Quantization quantization_of(const Move& move, ElementType type) const {
    return {type, number(move.factor, 1), static_cast<int>(number(move.addend, 0))};
  }

  /// Returns where the result is: in `target`, or where it already was.
  const float* make(const Move& move, int64_t begin, int64_t count, float* target) const {
    if (move.kind == Move::Kind::plain) {
      return execute(program_.instructions[move.result], begin, count, target);
    }
    if (move.kind == Move::Kind::ramp) {
      // Adding -0 changes nothing, not even the sign of a zero.
      const Epilogue open;
      kernels_.ramp({number(move.factor, 1), number(move.addend, -0.0F), number(move.low, open.low),
                     number(move.high, open.high)},
                    results_[move.source], target, count);
      return target;
    }
    const int64_t input = program_.instructions[move.source].integer;
    const Layout& layout = operation_.inputs[input];
    std::array<std::uint8_t, tile_size> buffer;
    kernels_.dequantize_row(
        quantization_of(move, layout.type),
        find_tile(layout, addresses_.input<std::uint8_t>(input), begin, count, buffer.data()),
        target, count);
    return target;
  }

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
    if (instruction.opcode == Opcode::constant) {
      std::fill_n(target, count, held_value(instruction));
    } else if (instruction.opcode == Opcode::select) {
      kernels_.select(operand(0), operand(1), operand(2), target, count);
    } else if (program_.operand_type(instruction) == uint32) {
      combine_uint32(instruction.opcode, operand(0), operand(1), target, count);
    } else if (operand_count(instruction.opcode) == 2 && instruction.type == int32) {
      combine_int32(instruction.opcode, operand(0), operand(1), target, count);
    } else if (operand_count(instruction.opcode) == 2) {
      kernels_.binary(instruction.opcode, operand(0), operand(1), target, count);
    } else if (operand_count(instruction.opcode) == 1) {
      kernels_.unary(instruction.opcode, {operand(0)}, {target}, 1, count);
    }
    return target;
  }

  const float* convert(ElementType from, ElementType to, const float* source, float* target,
                       int64_t count) const {
    if (from == int32) {
      load_floats(kernels_, int32, source, target, count);
    } else if (to == int32) {
      store_floats(kernels_, int32, source, target, count);
    } else if (to == float32) {
      return source;
    } else {
      SmallTile stored;
      store_floats(kernels_, to, source, stored.data(), count);
      load_floats(kernels_, to, stored.data(), target, count);
    }
    return target;
  }

  const float* load(size_t input, int64_t begin, int64_t count, float* target) const {
    const Layout& layout = operation_.inputs[input];
    if (is_held_as_stored(layout.type)) {
      return find_tile(layout, addresses_.input<float>(input), begin, count, target);
    }
    SmallTile buffer;
    const void* stored = nullptr;
    if (width_of(layout.type) == 2) {
      stored =
          find_tile(layout, addresses_.input<std::uint16_t>(input), begin, count, buffer.data());
    } else {
      stored = find_tile(layout, addresses_.input<std::uint8_t>(input), begin, count,
                         reinterpret_cast<std::uint8_t*>(buffer.data()));
    }
    load_floats(kernels_, layout.type, stored, target, count);
    return target;
  }

  const Kernels& kernels_;
  const Program& program_;
  const TilePlan& plan_;
  const Operation& operation_;
  Addresses addresses_;
  float* registers_;
  std::array<const float*, max_instructions> results_;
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
  const TilePlan plan(program, operation);
  const int64_t step = plan.tile_length;
  const int64_t tiles = ceil_div(size, step);
  const auto cycles_per_tile = static_cast<double>(std::ssize(plan.each) * step) / 4;
  ScratchLayout scratch;
  const auto registers = scratch.take_own(
      length * tile_size, machine.threads_for(static_cast<double>(tiles) * cycles_per_tile));
  const auto run = [=, &machine, &program, &operation](const Launch& launch) {
    machine.for_ranges(tiles, cycles_per_tile, [&](int64_t begin, int64_t end, int slot) {
      TileInterpreter interpreter(machine.kernels, program, plan, operation, launch.addresses,
                                  registers.in(launch, slot));
      for (int64_t start = begin * step; start < std::min(end * step, size); start += step) {
        interpreter.run_tile(start, std::min(step, size - start));
      }
    });
  };
  return {run, scratch.bytes()};
}

}  // namespace tenon::cpu
