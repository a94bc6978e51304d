#include "cuda/jit/program_source.h"

#include <bit>
#include <map>

#include "base/error.h"
#include "base/text/text.h"
#include "cuda/device/steps.h"
#include "cuda/elementwise/map_parameters.h"
#include "cuda/jit/compiler.h"

namespace tenon::cuda {
namespace {

/// The constants that are arguments, since they may be sizes. An exponent stays in the source,
/// where the compiler makes a square cheap.
std::vector<size_t> passed_constants(const Program& program) {
  std::vector<size_t> passed;
  for (size_t index = 0; index < program.instructions.size(); ++index) {
    if (program.instructions[index].opcode == Opcode::constant) {
      passed.push_back(index);
    } else if (program.instructions[index].opcode == Opcode::power) {
      std::erase(passed, program.instructions[index].operands[1]);
    }
  }
  passed.resize(std::min<size_t>(passed.size(), max_program_constants));
  return passed;
}

/// Every float type but float64 fits in a float32.
std::uint64_t bits_of_constant(const Instruction& constant) {
  if (!is_float(constant.type)) {
    return constant.integer;
  }
  return constant.type == ElementType::float64
             ? std::bit_cast<std::uint64_t>(constant.real)
             : std::bit_cast<std::uint32_t>(static_cast<float>(constant.real));
}

/// `bits` is an expression for those.
std::string constant_from(const Instruction& constant, const std::string& bits) {
  if (!is_float(constant.type)) {
    return bits;
  }
  return (constant.type == ElementType::float64 ? "__longlong_as_double(" : "__uint_as_float(") +
         bits + ")";
}

/// numbers.cuh has a function for each opcode that C++ does not have as it is.
std::string call_of(Opcode opcode, const std::vector<std::string>& operands) {
  static const std::map<Opcode, std::string_view> signs = {
      {Opcode::bit_and, " & "}, {Opcode::bit_or, " | "}, {Opcode::bit_xor, " ^ "},
      {Opcode::equal, " == "},  {Opcode::less, " < "},   {Opcode::less_equal, " <= "}};
  if (const auto sign = signs.find(opcode); sign != signs.end()) {
    return join(operands, sign->second);
  }
  // C's round() takes a half away from 0.
  const bool is_in_cmath =
      opcode >= Opcode::floor && opcode <= Opcode::erf && opcode != Opcode::round;
  return fmt::format("{}{}({})", is_in_cmath ? "" : "op_", name_of(opcode), join(operands, ", "));
}

/// A result that is rounded to a half type has no use for a function's last bits.
bool may_be_quick(const Program& program, const Instruction& instruction) {
  return is_half(program.result_type()) && instruction.type == ElementType::float32 &&
         instruction.opcode >= Opcode::sigmoid && instruction.opcode <= Opcode::gelu_tanh;
}

/// For any instruction but a load.
std::string expression_of(const Program& program, const Instruction& instruction) {
  std::vector<std::string> operands;
  operands.reserve(3);
  for (int i = 0; i < operand_count(instruction.opcode); ++i) {
    operands.push_back(fmt::format("widen(v{})", instruction.operands[i]));
  }
  switch (instruction.opcode) {
    case Opcode::position:
      return "in.positions.at[i]";
    case Opcode::cast:
      return operands[0];
    case Opcode::constant:
      // By its bits, which also spells infinity and NaN.
      return constant_from(instruction, fmt::format("{:#x}ULL", bits_of_constant(instruction)));
    default:
      return may_be_quick(program, instruction)
                 ? fmt::format("quick_{}({})", name_of(instruction.opcode), operands[0])
                 : call_of(instruction.opcode, operands);
  }
}

int lane_count(const Program& program) {
  // Each lane repeats the code, so a long program would take long to compile. It is bound by its
  // arithmetic anyway.
  constexpr size_t most_wide_instructions = 96;
  const auto is_narrower_than = [](int64_t width) {
    return [width](const Instruction& instruction) { return width_of(instruction.type) < width; };
  };
  if (program.instructions.size() > most_wide_instructions) {
    return 1;
  }
  if (std::ranges::all_of(program.instructions, is_narrower_than(2))) {
    return 16;
  }
  const auto moves_narrow = [&](const Instruction& instruction) {
    const bool moves =
        instruction.opcode == Opcode::input || &instruction == &program.instructions.back();
    return moves && is_narrower_than(4)(instruction);
  };
  return std::ranges::any_of(program.instructions, moves_narrow) ? 8 : 4;
}

}  // namespace

Formula::Formula(const Program& program, std::optional<size_t> linked)
    : lanes(lane_count(program)) {
  const std::vector<size_t> passed = passed_constants(program);
  std::string fields;
  std::string visits;
  std::string body;
  std::string linked_type = "int";
  for (size_t index = 0; index < program.instructions.size(); ++index) {
    const Instruction& instruction = program.instructions[index];
    const std::string type = kernel_type_name(instruction.type);
    std::string value;
    if (instruction.opcode == Opcode::input &&
        std::cmp_equal(instruction.integer, linked.value_or(SIZE_MAX))) {
      linked_type = type;
      value = "in.linked.at[i]";
    } else if (instruction.opcode == Opcode::input) {
      fields += fmt::format("    Lanes<{}, Count> input{};\n", type, loads.size());
      visits += fmt::format("      visit(input{0}, {0});\n", loads.size());
      value = fmt::format("in.input{}.at[i]", loads.size());
      loads.push_back(instruction.integer);
    } else if (std::ranges::count(passed, index) > 0) {
      value = constant_from(instruction, fmt::format("constants[{}]", constants.size()));
      constants.push_back(bits_of_constant(instruction));
    } else {
      value = expression_of(program, instruction);
    }
    // A load keeps its bits, even those of a NaN.
    const bool converts = instruction.opcode != Opcode::input;
    body += fmt::format("      const auto v{} = {}({});\n", index,
                        converts ? fmt::format("convert<{}>", type) : "", value);
  }
  text = fmt::format(R"(  using Result = {};
  static constexpr int load_count = {};
  static constexpr int constant_count = {};
  static constexpr int lanes = {};
  static constexpr bool reads_position = {};
  template <int Count>
  struct Inputs {{
    Lanes<int64, Count> positions;
    Lanes<{}, Count> linked;
{}    template <typename Visitor>
    __device__ __forceinline__ void for_each(Visitor visit) {{
{}    }}
  }};
  template <int Count>
  __device__ __forceinline__ static auto compute(const Inputs<Count>& in, const uint64* constants) {{
    Lanes<Result, Count> results;
#pragma unroll
    for (int i = 0; i < Count; ++i) {{
{}      results.at[i] = v{};
    }}
    return results;
  }}
)",
                     kernel_type_name(program.result_type()), loads.size(), constants.size(), lanes,
                     program.reads_position(), linked_type, fields, visits, body,
                     program.instructions.size() - 1);
}

std::string Formula::source(std::string_view name) const {
  return fmt::format(R"(#include "cuda/elementwise/formula.cuh"
namespace tenon::cuda {{
struct {} {{
  static constexpr uint64 held = {:#x}ULL;
{}}};
}}
)",
                     name, held, text);
}

std::string activation_source(ElementType type, const Epilogue& epilogue) {
  std::string kind = fmt::format("#define ELEMENT {}\n#define ACTIVATION {}\n",
                                 kernel_type_name(type), static_cast<int>(activation_of(epilogue)));
  if (!epilogue.program) {
    return kind;
  }
  const Formula formula(*epilogue.program, 0);
  std::string constants;
  for (const std::uint64_t bits : formula.constants) {
    constants += fmt::format("{:#x}ULL, ", bits);
  }
  const auto residual = std::ranges::find(formula.loads, 1);
  return fmt::format("{}#define ACTIVATION_CONSTANTS {}0\n#define RESIDUAL_LOAD {}\n{}", kind,
                     constants,
                     residual == formula.loads.end() ? -1 : residual - formula.loads.begin(),
                     formula.source("ActivationFormula"));
}

}  // namespace tenon::cuda
