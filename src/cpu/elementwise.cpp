// Element-wise programs. One of float32, the half types and bool is interpreted over tiles of
// float32 that stay in the L1 cache, one SIMD loop an instruction, with bools held as 0 and 1. Any
// other uses the reference kernel.

#include "cpu/steps.h"
#include "cpu/widening.h"
#include "primitives/reference.h"

namespace tenon::cpu {
namespace {

constexpr int64_t tile_size = 256;

using HalfTile = std::array<std::uint16_t, tile_size>;

bool fits_float32(const Program& program) {
  return std::ranges::all_of(program.instructions, [](const Instruction& instruction) {
    return instruction.type == ElementType::float32 || is_half(instruction.type) ||
           instruction.type == ElementType::boolean;
  });
}

/// Copies a tile of an input that is strided, broadcast or not float32.
template <typename Stored, typename Held>
void gather_tile(const Layout& layout, const Stored* memory, int64_t begin, int64_t count,
                 Held* tile) {
  for_each_run(layout, begin, begin + count, [&](int64_t position, Run run) {
    const Stored* source = memory + run.offset;
    Held* target = tile + (position - begin);
    if constexpr (std::is_same_v<Stored, Held>) {
      if (run.stride == 1) {
        std::copy_n(source, run.count, target);
      } else if (run.stride == 0) {
        std::fill_n(target, run.count, *source);
      } else {
        for (int64_t i = 0; i < run.count; ++i) {
          target[i] = source[i * run.stride];
        }
      }
    } else {
      for (int64_t i = 0; i < run.count; ++i) {
        target[i] = source[i * run.stride] != 0 ? 1 : 0;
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
        const double value = is_float(instruction.type) ? instruction.real
                                                        : static_cast<double>(instruction.integer);
        std::fill_n(registers + index * tile_size, tile_size, static_cast<float>(value));
      }
    }
  }

  static constexpr size_t max_instructions = 128;

  void run_tile(int64_t begin, int64_t count) {
    const size_t last = program_.instructions.size() - 1;
    const bool gives_floats = program_.result_type() == ElementType::float32;
    float* output = gives_floats ? addresses_.output<float>() + begin : nullptr;
    for (size_t index = 0; index <= last; ++index) {
      const Instruction& instruction = program_.instructions[index];
      const bool writes_output =
          index == last && gives_floats && instruction.opcode != Opcode::constant;
      results_[index] = execute(instruction, begin, count,
                                writes_output ? output : registers_ + index * tile_size);
    }
    if (is_half(program_.result_type())) {
      narrow(program_.result_type(), results_[last], addresses_.output<std::uint16_t>() + begin,
             count);
    } else if (!gives_floats) {
      std::transform(results_[last], results_[last] + count, addresses_.output<bool>() + begin,
                     [](float value) { return value != 0; });
    } else if (results_[last] != output) {
      std::copy_n(results_[last], count, output);
    }
  }

 private:
  /// Returns where the result is: in `target`, or where it already was.
  const float* execute(const Instruction& instruction, int64_t begin, int64_t count,
                       float* target) const {
    const auto operand = [&](int index) { return results_[instruction.operands[index]]; };
    if (instruction.opcode == Opcode::input) {
      return load(instruction.integer, begin, count, target);
    }
    if (instruction.opcode == Opcode::cast && instruction.type == ElementType::float32) {
      return operand(0);
    }
    if (instruction.opcode == Opcode::cast && is_half(instruction.type)) {
      HalfTile halves;
      narrow(instruction.type, operand(0), halves.data(), count);
      widen(instruction.type, halves.data(), target, count);
    } else if (instruction.opcode == Opcode::cast) {
      std::transform(operand(0), operand(0) + count, target,
                     [](float value) { return value != 0 ? 1.0F : 0.0F; });
    } else if (instruction.opcode == Opcode::select) {
      kernels_.select(operand(0), operand(1), operand(2), target, count);
    } else if (operand_count(instruction.opcode) == 2) {
      kernels_.binary(instruction.opcode, operand(0), operand(1), target, count);
    } else if (operand_count(instruction.opcode) == 1) {
      kernels_.unary(instruction.opcode, {operand(0)}, {target}, 1, count);
    }
    return target;
  }

  const float* load(size_t input, int64_t begin, int64_t count, float* target) const {
    const Layout& layout = operation_.inputs[input];
    if (layout.type == ElementType::boolean) {
      gather_tile(layout, addresses_.input<std::uint8_t>(input), begin, count, target);
    } else if (is_half(layout.type)) {
      HalfTile halves;
      gather_tile(layout, addresses_.input<std::uint16_t>(input), begin, count, halves.data());
      widen(layout.type, halves.data(), target, count);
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
  if (!fits_float32(program) || program.instructions.size() > TileInterpreter::max_instructions) {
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
