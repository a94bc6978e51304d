// Element-wise programs become CUDA source, one line an instruction. The source depends on the
// program alone, so a new shape compiles nothing.

#include <bit>

#include "base/error.h"
#include "base/text.h"
#include "cuda/compiler.h"
#include "cuda/steps.h"

namespace tenon::cuda {
namespace {

/// A kernel's arguments may take 4 KB.
constexpr size_t max_loads = 36;

std::string expression_of(const Instruction& instruction, size_t index) {
  const std::string type = kernel_type_name(instruction.type);
  std::vector<std::string> operands;
  operands.reserve(3);
  for (int i = 0; i < operand_count(instruction.opcode); ++i) {
    operands.push_back(fmt::format("widen(v{})", instruction.operands[i]));
  }
  switch (instruction.opcode) {
    case Opcode::input:
      return fmt::format("element_at<{}>(extents, input{}, i)", type, index);
    case Opcode::position:
      return "i";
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

}  // namespace

std::string elementwise_source(const Program& program) {
  std::string parameters;
  std::string body;
  for (size_t index = 0; index < program.instructions.size(); ++index) {
    const Instruction& instruction = program.instructions[index];
    if (instruction.opcode == Opcode::input) {
      parameters += fmt::format(", const __grid_constant__ Strided input{}", index);
    }
    body += fmt::format("    const auto v{} = convert<{}>({});\n", index,
                        kernel_type_name(instruction.type), expression_of(instruction, index));
  }
  return fmt::format(R"(#include "grid.cuh"
#include "numbers.cuh"
using namespace tenon::cuda;
extern "C" __global__ void elementwise(const __grid_constant__ Extents extents, {}* output{}) {{
  await_earlier_kernels();
  for (Index i = thread_index(); i < extents.count; i += thread_count()) {{
{}    output[i] = v{};
  }}
}}
)",
                     kernel_type_name(program.result_type()), parameters, body,
                     program.instructions.size() - 1);
}

Step prepare(const Gpu& gpu, const Elementwise& elementwise, const Operation& operation) {
  std::vector<std::pair<size_t, Strided>> loads;
  for (const Instruction& instruction : elementwise.program->instructions) {
    if (instruction.opcode == Opcode::input) {
      loads.emplace_back(instruction.integer,
                         strided(operation.inputs[instruction.integer].strides));
    }
  }
  if (loads.size() > max_loads) {
    return host_step(gpu, operation);
  }
  const Extents extents = extents_of(operation.output().shape);
  const Kernel kernel(gpu.card, elementwise_source(*elementwise.program), "elementwise",
                      extents.count);
  return {[=](const Launch& launch) {
    Extents shape = extents;
    void* output = launch.addresses.output();
    std::array<Strided, max_loads> inputs;
    std::array<void*, max_loads + 2> arguments = {&shape, static_cast<void*>(&output)};
    for (size_t index = 0; index < loads.size(); ++index) {
      inputs[index] = loads[index].second;
      inputs[index].data = launch.addresses.inputs[loads[index].first];
      arguments[index + 2] = &inputs[index];
    }
    kernel.launch_with(launch, arguments.data());
  }};
}

}  // namespace tenon::cuda
