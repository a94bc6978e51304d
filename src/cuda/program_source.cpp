#include "cuda/program_source.h"

#include <bit>

#include "base/error.h"
#include "base/text.h"
#include "cuda/compiler.h"

namespace tenon::cuda {
namespace {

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
      return is_float(instruction.type)
                 ? fmt::format("__longlong_as_double({:#x}ULL)",
                               std::bit_cast<std::uint64_t>(instruction.real))
                 : fmt::format("{:#x}ULL", static_cast<std::uint64_t>(instruction.integer));
    default:
      return fmt::format("op_{}({})", name_of(instruction.opcode), join(operands, ", "));
  }
}

bool is_load(const Instruction& instruction, std::optional<size_t> linked) {
  return instruction.opcode == Opcode::input && static_cast<size_t>(instruction.integer) != linked;
}

}  // namespace

std::string program_struct(const Program& program, std::string_view name,
                           std::optional<size_t> linked) {
  int load_count = 0;
  std::string loads;
  std::string body;
  for (size_t index = 0; index < program.instructions.size(); ++index) {
    const Instruction& instruction = program.instructions[index];
    const std::string type = kernel_type_name(instruction.type);
    if (is_load(instruction, linked)) {
      loads += fmt::format(
          "    const auto input{} = lanes_at<{}, Count>(extents, inputs[{}], position);\n", index,
          type, load_count++);
    } else if (instruction.opcode == Opcode::input) {
      loads += fmt::format("    const auto& input{} = linked;\n", index);
    }
    body += fmt::format("      const auto v{} = convert<{}>({});\n", index, type,
                        expression_of(instruction, index));
  }
  return fmt::format(R"(#include "lanes.cuh"
#include "numbers.cuh"
namespace tenon::cuda {{
struct {0} {{
  Extents extents;
  {1}* output;
  Strided inputs[{2}];
  template <int Count, typename Linked = int>
  __device__ __forceinline__ Lanes<{1}, Count> at(Index position, const Linked& linked = 0) const {{
{3}    Lanes<{1}, Count> results;
#pragma unroll
    for (int i = 0; i < Count; ++i) {{
{4}      results.at[i] = v{5};
    }}
    return results;
  }}
}};
}}
)",
                     name, kernel_type_name(program.result_type()), std::max(load_count, 1), loads,
                     body, program.instructions.size() - 1);
}

ProgramCall::ProgramCall(const Operation& operation, std::optional<size_t> linked)
    : extents_(extents_of(operation.output().shape)) {
  for (const Instruction& instruction :
       std::get<Elementwise>(operation.primitive).program->instructions) {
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
  operands.output = addresses.output();
  for (size_t index = 0; index < loads_.size(); ++index) {
    operands.inputs[index] = loads_[index].second;
    operands.inputs[index].data = addresses.inputs[loads_[index].first];
  }
}

}  // namespace tenon::cuda
