#include "cuda/jit/program_source.h"

#include <bit>
#include <map>

#include "base/error.h"
#include "base/text/text.h"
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
  passed.resize(std::min(passed.size(), max_program_constants));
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

std::string expression_of(const Instruction& instruction, size_t index) {
  std::vector<std::string> operands;
  operands.reserve(3);
  for (int i = 0; i < operand_count(instruction.opcode); ++i) {
    operands.push_back(fmt::format("widen(v{})", instruction.operands[i]));
  }
  switch (instruction.opcode) {
    case Opcode::input:
      return fmt::format("input{}.at[i]", index);
    case Opcode::position:
      return "position + i";
    case Opcode::cast:
      return operands[0];
    case Opcode::constant:
      // By its bits, which also spells infinity and NaN.
      return constant_from(instruction, fmt::format("{:#x}ULL", bits_of_constant(instruction)));
    default:
      return call_of(instruction.opcode, operands);
  }
}

bool is_load(const Instruction& instruction, std::optional<size_t> linked) {
  return instruction.opcode == Opcode::input && static_cast<size_t>(instruction.integer) != linked;
}

/// The struct. `members` load the inputs, and end by opening a function that has them in scope.
std::string struct_around(const Program& program, std::string_view name, int load_count,
                          const std::string& members) {
  const std::vector<size_t> passed = passed_constants(program);
  std::string body;
  for (size_t index = 0; index < program.instructions.size(); ++index) {
    const Instruction& instruction = program.instructions[index];
    const auto place = std::ranges::find(passed, index);
    body += fmt::format(
        "      const auto v{} = convert<{}>({});\n", index, kernel_type_name(instruction.type),
        place == passed.end()
            ? expression_of(instruction, index)
            : constant_from(instruction, fmt::format("constants[{}]", place - passed.begin())));
  }
  return fmt::format(R"(#include "cuda/tiles/lanes.cuh"
#include "cuda/tiles/numbers.cuh"
namespace tenon::cuda {{
struct {0} {{
  using Result = {1};
  Extents extents;
  Result* output;
  uint64 constants[{6}];
  Strided inputs[{2}];
{3}    Lanes<Result, Count> results;
#pragma unroll
    for (int i = 0; i < Count; ++i) {{
{4}      results.at[i] = v{5};
    }}
    return results;
  }}
}};
}}
)",
                     name, kernel_type_name(program.result_type()), std::max(load_count, 1),
                     members, body, program.instructions.size() - 1, max_program_constants);
}

}  // namespace

std::string program_struct(const Program& program, std::string_view name,
                           std::optional<size_t> linked) {
  int load_count = 0;
  std::string members = R"(  template <int Count, typename Linked = int>
  __device__ __forceinline__ auto at(Index position, const Linked& linked = 0) const {
)";
  for (size_t index = 0; index < program.instructions.size(); ++index) {
    const Instruction& instruction = program.instructions[index];
    if (is_load(instruction, linked)) {
      members += fmt::format(
          "    const auto input{} = lanes_at<{}, Count>(extents, inputs[{}], position);\n", index,
          kernel_type_name(instruction.type), load_count++);
    } else if (instruction.opcode == Opcode::input) {
      members += fmt::format("    const auto& input{} = linked;\n", index);
    }
  }
  return struct_around(program, name, load_count, members);
}

bool runs_down_columns(const Operation& operation, int64_t lanes) {
  const Layout& output = operation.output();
  return (output.rank() == 1 || output.rank() == 2) && output.extent(-1) % lanes == 0 &&
         std::ranges::all_of(operation.inputs, [](const Layout& input) {
           return !input.is_present() || input.strides[0] == 0 || input.is_row_major();
         });
}

std::string column_program_struct(const Operation& operation, std::string_view name) {
  const Program& program = *std::get<Elementwise>(operation.primitive).program;
  int load_count = 0;
  std::string fields;
  std::string held;
  std::string fetched;
  std::string names;
  for (size_t index = 0; index < program.instructions.size(); ++index) {
    const Instruction& instruction = program.instructions[index];
    if (instruction.opcode != Opcode::input) {
      continue;
    }
    const std::string type = kernel_type_name(instruction.type);
    const bool is_held = operation.inputs[instruction.integer].strides[0] == 0;
    fields += fmt::format("    Lanes<{}, Count> input{};\n", type, index);
    names += fmt::format("    const auto& input{0} = row.input{0};\n", index);
    (is_held ? held : fetched) += fmt::format(
        fmt::runtime(
            is_held ? "    row.input{0} = lanes_at<{1}, Count>(extents, inputs[{2}], column);\n"
                    : "    row.input{0} = load_lanes<Count>(static_cast<const "
                      "{1}*>(inputs[{2}].data) + position);\n"),
        index, type, load_count++);
  }
  return struct_around(program, name, load_count,
                       fmt::format(R"(  template <int Count>
  struct Row {{
{}  }};
  template <int Count>
  __device__ __forceinline__ Row<Count> hold(Index column) const {{
    Row<Count> row{{}};
{}    return row;
  }}
  template <int Count>
  __device__ __forceinline__ Row<Count> fetch(Row<Count> row, Index position) const {{
{}    return row;
  }}
  template <int Count>
  __device__ __forceinline__ auto compute(const Row<Count>& row, Index position) const {{
{})",
                                   fields, held, fetched, names));
}

ProgramCall::ProgramCall(const Operation& operation, std::optional<size_t> linked)
    : extents_(extents_of(operation.output().shape)) {
  const Program& program = *std::get<Elementwise>(operation.primitive).program;
  std::ranges::transform(passed_constants(program), constants_.begin(), [&](size_t index) {
    return bits_of_constant(program.instructions[index]);
  });
  for (const Instruction& instruction : program.instructions) {
    if (is_load(instruction, linked)) {
      loads_.emplace_back(instruction.integer,
                          strided(operation.inputs[instruction.integer].strides));
    }
  }
}

bool ProgramCall::has_whole_lanes(int64_t lanes) const {
  return extents_.sizes[extents_.rank - 1] % lanes == 0;
}

void ProgramCall::bind(Addresses addresses, ProgramOperands& operands) const {
  operands.extents = extents_;
  operands.constants = constants_;
  operands.output = addresses.output();
  for (size_t index = 0; index < loads_.size(); ++index) {
    operands.inputs[index] = loads_[index].second;
    operands.inputs[index].data = addresses.inputs[loads_[index].first].pointer();
  }
}

}  // namespace tenon::cuda
