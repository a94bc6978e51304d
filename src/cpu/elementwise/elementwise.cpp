// Element-wise programs, interpreted over tiles that stay in the L1 cache: one SIMD loop for each
// instruction or short chain of them. A register holds its type as memory does. An instruction that
// has no loop goes to the reference kernel alone.

#include <numeric>

#include "cpu/device/native_types.h"
#include "cpu/device/steps.h"
#include "cpu/elementwise/tiled_program.h"
#include "cpu/indexing/offsets.h"
#include "primitives/reference.h"

namespace tenon::cpu {
namespace {

using enum ElementType;

void run_by_reference(const Program& program, Instruction instruction, const LoopOperands& operands,
                      void* output, int64_t count) {
  auto alone = std::make_shared<Program>();
  Operation operation{Elementwise{alone}, {}, {Layout::row_major(instruction.type, {count})}};
  std::array<Address, 3> inputs{};
  for (int i = 0; i < operand_count(instruction.opcode); ++i) {
    const ElementType type = program.instructions[instruction.operands[i]].type;
    instruction.operands[i] = load_input(*alone, i, type).index;
    operation.inputs.push_back(Layout::row_major(type, {count}));
    inputs[i] = {const_cast<void*>(operands[i])};
  }
  alone->instructions.push_back(instruction);
  const Address result{output};
  reference::run(operation, {inputs.data(), &result});
}

void fill(const Kernels& kernels, const Instruction& constant, void* target, int64_t count) {
  int64_t bits = 0;
  if (is_float(constant.type)) {
    store_elements(constant.type, &bits, {.count = 1}, &constant.real);
  } else {
    store_elements(constant.type, &bits, {.count = 1}, &constant.integer);
  }
  kernels.fill(width_of(constant.type), &bits, target, count);
}

/// Without its rows. `number_of` gives an instruction's first value.
Ramp ramp_of(const Move& move, auto number_of) {
  const auto number = [&](int index, float fallback) {
    return index < 0 ? fallback : number_of(index);
  };
  // Adding -0 changes nothing, not even the sign of a zero.
  const Epilogue open;
  const int gate = move.gate == move.source ? -1 : move.gate;
  return {number(move.factor, 1),
          number(move.addend, -0.0F),
          number(move.low, open.low),
          number(move.high, open.high),
          number(gate, 1),
          number(move.shift, -0.0F),
          move.subtracts ? -1.0F : 1.0F,
          gate != move.gate};
}

class TileInterpreter {
 public:
  static constexpr size_t max_instructions = 512;

  TileInterpreter(const Kernels& kernels, const Program& program, const TilePlan& plan,
                  std::span<const ByteTable> tables, const Operation& operation,
                  Addresses addresses, std::byte* registers)
      : kernels_(kernels),
        program_(program),
        plan_(plan),
        tables_(tables),
        operation_(operation),
        addresses_(addresses),
        registers_(registers) {
    std::fill_n(filled_from_.begin(), program.instructions.size(), nothing);
    const int64_t count = std::min(plan.tile_length, operation.output().size());
    for (const Move& move : plan.once) {
      results_[move.result] = make(move, 0, move.makes_one ? 1 : count, register_of(move));
    }
  }

  void run(int64_t begin, int64_t count, std::byte* target) {
    const int64_t width = plan_.each.back().width;
    int64_t stretch = begin < plan_.stretch ? 0 : begin / plan_.stretch;
    int64_t column = begin - stretch * plan_.stretch;
    // A row that an input repeats lies in its register from the start.
    int64_t early = plan_.period > 1 ? column % plan_.period : 0;
    while (count > 0) {
      const int64_t some = std::min({count, plan_.tile_length - early, plan_.stretch - column});
      if (early > 0) {
        std::byte* spare = registers_ + plan_.registers * plan_.register_bytes;
        run_tile(stretch, column - early, early + some, spare);
        std::memcpy(target, spare + std::exchange(early, 0) * width, some * width);
      } else {
        run_tile(stretch, column, some, target);
      }
      count -= some;
      target += some * width;
      column = column + some < plan_.stretch ? column + some : 0;
      stretch += column == 0 ? 1 : 0;
    }
  }

 private:
  static constexpr int64_t nothing = std::numeric_limits<int64_t>::min();

  /// It starts at a `column` of one of the plan's stretches.
  void run_tile(int64_t stretch, int64_t column, int64_t count, void* target) {
    stretch_ = stretch;
    column_ = column;
    const int64_t begin = stretch * plan_.stretch + column;
    for (const Move& move : std::span(plan_.each).first(plan_.each.size() - 1)) {
      results_[move.result] = make(move, begin, move.makes_one ? 1 : count, register_of(move));
    }
    const Move& last = plan_.each.back();
    filled_from_[last.result] = nothing;
    if (const void* result = make(last, begin, count, target); result != target) {
      std::memcpy(target, result, count * last.width);
    }
  }

  void* register_of(const Move& move) const {
    return registers_ + move.slot * plan_.register_bytes;
  }

  const float* floats(int index) const { return static_cast<const float*>(results_[index]); }
  float number(int index, float fallback) const {
    return index < 0 ? fallback : read_element<float>(results_[index], 0);
  }

  Quantization quantization_of(const Move& move, ElementType type) const {
    return {type, number(move.factor, 1), static_cast<int>(number(move.addend, 0))};
  }

  void run_ramp(const Move& move, int64_t count, float* target) const {
    Ramp ramp = ramp_of(move, [&](int index) { return read_element<float>(results_[index], 0); });
    const auto row_of = [&](int index) {
      return index < 0 || plan_.is_number[index] ? nullptr : floats(index);
    };
    ramp.rows = {row_of(move.factor), row_of(move.addend),
                 ramp.is_own_gate ? nullptr : row_of(move.gate), row_of(move.shift)};
    kernels_.ramp(ramp, floats(move.source), target, count);
  }

  void run_float64_ramp(const Move& move, int64_t count, void* target) const {
    const auto real = [&](int index, double fallback) {
      return index < 0 ? fallback : read_element<double>(results_[index], 0);
    };
    const Epilogue open;
    const double shift = real(move.shift, -0.0);
    kernels_.float64_ramp(
        {move.subtracts ? -shift : shift, real(move.factor, 1), real(move.addend, -0.0),
         real(move.low, open.low), real(move.high, open.high)},
        results_[move.source], target, count);
  }

  /// Returns where the result is: in `target`, or where it already was.
  const void* make(const Move& move, int64_t begin, int64_t count, void* target) {
    const Instruction& instruction = program_.instructions[move.result];
    if (move.kind == Move::Kind::ramp && instruction.type == float64) {
      run_float64_ramp(move, count, target);
    } else if (move.kind == Move::Kind::ramp) {
      run_ramp(move, count, static_cast<float*>(target));
    } else if (move.kind == Move::Kind::look_up) {
      kernels_.look_up_bytes(tables_[move.table].data(),
                             static_cast<const std::uint8_t*>(results_[move.source]),
                             static_cast<std::uint8_t*>(target), count);
    } else if (move.kind == Move::Kind::quantize) {
      kernels_.quantize_row(quantization_of(move, instruction.type), floats(move.source), target,
                            count);
    } else if (move.kind == Move::Kind::dequantize) {
      kernels_.dequantize_row(quantization_of(move, program_.instructions[move.source].type),
                              results_[move.source], static_cast<float*>(target), count);
    } else if (instruction.opcode == Opcode::input) {
      return load(move, begin, count, target);
    } else if (instruction.opcode == Opcode::constant) {
      fill(kernels_, instruction, target, count);
    } else if (instruction.opcode == Opcode::position) {
      kernels_.count_up(begin, target, count);
    } else {
      calculate(move, instruction, count, target);
    }
    return target;
  }

  void calculate(const Move& move, const Instruction& instruction, int64_t count,
                 void* target) const {
    const Opcode opcode = instruction.opcode;
    LoopOperands operands{};
    for (int i = 0; i < move.operand_count; ++i) {
      operands[i] = results_[instruction.operands[i]];
    }
    if (move.loop != nullptr) {
      return move.loop(operands, target, count);
    }
    const ElementType from = program_.operand_type(instruction);
    const float* first = floats(instruction.operands[0]);
    auto* output = static_cast<float*>(target);
    if (opcode == Opcode::cast && is_half(from) && instruction.type == float32) {
      kernels_.widen_row(from, operands[0], output, count);
    } else if (opcode == Opcode::cast && from == float32 && is_half(instruction.type)) {
      kernels_.narrow_row(instruction.type, first, target, count);
    } else if (opcode != Opcode::cast && from == float32 && move.operand_count == 1) {
      kernels_.unary(opcode, {first}, {output}, 1, count);
    } else if (opcode == Opcode::exp && from == float64) {
      std::memmove(target, operands[0], count * sizeof(double));
      kernels_.exponentiate({static_cast<double*>(target), static_cast<size_t>(count)});
    } else {
      run_by_reference(program_, instruction, operands, target, count);
    }
  }

  const void* load(const Move& move, int64_t begin, int64_t count, void* target) {
    const int64_t input = program_.instructions[move.result].integer;
    const Layout& layout = operation_.inputs[input];
    if (move.is_direct) {
      const int64_t width = move.width;
      const int64_t source =
          layout.offset_at(stretch_, layout.rank() - 1) + column_ * layout.strides.back();
      const std::byte* element = addresses_.input<std::byte>(input) + source * width;
      if (count == 1 || !plan_.is_number[move.result]) {
        return element;
      }
      // A value for each channel of an image fills many tiles alike.
      if (filled_from_[move.result] != source) {
        kernels_.fill(width, element, target, count);
        filled_from_[move.result] = count == plan_.tile_length ? source : nothing;
      }
      return target;
    }
    const void* elements = target;
    if (move.takes_rows) {
      copy_rows(kernels_, layout, addresses_.input(input), begin, count, target);
    } else {
      elements = contiguous(layout, addresses_.input(input), begin, count, target);
    }
    if (move.loop == nullptr) {
      return elements;
    }
    move.loop({elements}, target, count);
    return target;
  }

  const Kernels& kernels_;
  const Program& program_;
  const TilePlan& plan_;
  std::span<const ByteTable> tables_;
  const Operation& operation_;
  Addresses addresses_;
  std::byte* registers_;
  int64_t stretch_ = 0;
  int64_t column_ = 0;
  std::array<const void*, max_instructions> results_;
  /// For a register that one element of an input fills: that element's offset.
  std::array<int64_t, max_instructions> filled_from_;
};

ByteTable tabulate(const Kernels& kernels, const Program& function) {
  ByteTable table;
  ByteTable arguments;
  std::iota(arguments.begin(), arguments.end(), 0);
  const Shape shape = {std::ssize(table)};
  const auto load = std::ranges::find(function.instructions, Opcode::input, &Instruction::opcode);
  const Operation operation{Elementwise{},
                            {Layout::row_major(load->type, shape)},
                            {Layout::row_major(function.result_type(), shape)}};
  const TilePlan plan(kernels, function, operation);
  const Memory registers = allocate_host(plan.registers * plan.register_bytes);
  const Address input{arguments.data()};
  TileInterpreter(kernels, function, plan, {}, operation, {&input},
                  static_cast<std::byte*>(registers.get()))
      .run(0, shape[0], reinterpret_cast<std::byte*>(table.data()));
  return table;
}

/// For an output whose rows lie apart. Short ones are computed together, and then dealt out.
Step prepare_with_gaps(const Machine& machine, const TiledProgram& program, const Layout& output) {
  constexpr int64_t piece_bytes = 8192;
  const int64_t width = width_of(output.type);
  const int64_t length = output.extent(-1);
  const int64_t row_bytes = length * width;
  const int64_t rows = output.size() / length;
  const int64_t together = length == program.plan().stretch ? 1 : piece_bytes / row_bytes;
  const double cycles = (program.cycles_per_element() + 0.1) * static_cast<double>(length);
  ScratchLayout scratch;
  const auto registers = scratch.take_own(program.scratch_bytes() / int64_t{sizeof(float)},
                                          machine.threads_for(static_cast<double>(rows) * cycles));
  const auto run = [=, &machine, &output](const Launch& launch) {
    machine.for_ranges(rows, cycles, [&](int64_t row, int64_t end, int slot) {
      const auto compute_rows = [&](TiledProgram::Compute compute) {
        alignas(64) std::array<std::byte, piece_bytes> piece;
        for (int64_t count = 1; row < end; row += count) {
          std::byte* target = launch.addresses.output<std::byte>() +
                              output.offset_at(row, output.rank() - 1) * width;
          if (together <= 1) {
            for_each_piece(length, [&](int64_t first, int64_t some) {
              compute(row * length + first, some, target + first * width);
            });
            continue;
          }
          count = std::min({together, end - row, output.extent(-2) - row % output.extent(-2)});
          compute(row * length, count * length, piece.data());
          machine.kernels.copy_rows({piece.data(), row_bytes}, {target, output.stride(-2) * width},
                                    count, row_bytes);
        }
      };
      program.use(launch.addresses, registers.in<std::byte>(launch, slot), compute_rows);
    });
  };
  return {run, scratch.bytes()};
}

}  // namespace

bool TiledProgram::can_run(const Operation& operation) {
  const auto* elementwise = std::get_if<Elementwise>(&operation.primitive);
  if (elementwise == nullptr) {
    return false;
  }
  const Program& program = *elementwise->program;
  return std::ranges::none_of(program.instructions, is_opaque, &Instruction::type) &&
         program.result_type() == operation.output().type &&
         program.instructions.size() <= TileInterpreter::max_instructions;
}

TiledProgram::TiledProgram(const Kernels& kernels, const Operation& operation)
    : kernels_(kernels),
      operation_(operation),
      plan_(kernels, *std::get<Elementwise>(operation.primitive).program, operation) {
  tables_.reserve(plan_.tables.size());
  for (const Program& function : plan_.tables) {
    tables_.push_back(tabulate(kernels, function));
  }
}

std::optional<Ramp> TiledProgram::as_ramp() const {
  const Move& move = plan_.each.back();
  const auto& all = std::get<Elementwise>(operation_.primitive).program->instructions;
  const auto is_constant = [&](int index) {
    return index < 0 || all[index].opcode == Opcode::constant;
  };
  const std::array numbers = {move.factor, move.addend, move.shift, move.low, move.high};
  if (move.kind != Move::Kind::ramp || all.back().type != float32 ||
      all[move.source].opcode != Opcode::input || all[move.source].integer != 0 ||
      (move.gate >= 0 && move.gate != move.source) || !std::ranges::all_of(numbers, is_constant)) {
    return std::nullopt;
  }
  return ramp_of(move, [&](int index) { return static_cast<float>(all[index].real); });
}

void TiledProgram::use(Addresses addresses, std::byte* scratch,
                       FunctionRef<void(Compute)> work) const {
  TileInterpreter interpreter(kernels_, *std::get<Elementwise>(operation_.primitive).program, plan_,
                              tables_, operation_, addresses, scratch);
  work([&](int64_t begin, int64_t count, void* target) {
    interpreter.run(begin, count, static_cast<std::byte*>(target));
  });
}

Step prepare(const Machine& machine, const Elementwise& elementwise, const Operation& operation) {
  const int64_t size = operation.output().size();
  if (!TiledProgram::can_run(operation)) {
    const auto cycles = static_cast<double>(4 * elementwise.program->instructions.size());
    return {[=, &machine, &elementwise, &operation](const Launch& launch) {
      machine.for_ranges(size, cycles, [&](int64_t begin, int64_t end, int) {
        reference::run_part(elementwise, operation, launch.addresses, begin, end);
      });
    }};
  }
  const TiledProgram program(machine.kernels, operation);
  if (!operation.output().is_row_major()) {
    return prepare_with_gaps(machine, program, operation.output());
  }
  const int64_t step = program.plan().tile_length;
  const int64_t stretch = program.plan().stretch;
  const int64_t per_stretch = ceil_div(stretch, step);
  const int64_t tiles = size / stretch * per_stretch;
  const int64_t width = width_of(operation.output().type);
  const double cycles = program.plan().cycles_per_tile;
  ScratchLayout scratch;
  const auto registers = scratch.take_own(program.scratch_bytes() / int64_t{sizeof(float)},
                                          machine.threads_for(static_cast<double>(tiles) * cycles));
  const auto run = [=, &machine](const Launch& launch) {
    machine.for_ranges(tiles, cycles, [&](int64_t begin, int64_t end, int slot) {
      const auto start_of = [&](int64_t tile) {
        return tile / per_stretch * stretch + tile % per_stretch * step;
      };
      const int64_t first = start_of(begin);
      program.use(launch.addresses, registers.in<std::byte>(launch, slot),
                  [&](TiledProgram::Compute compute) {
                    compute(first, start_of(end) - first,
                            launch.addresses.output<std::byte>() + first * width);
                  });
    });
  };
  return {run, scratch.bytes()};
}

}  // namespace tenon::cpu
