#include "cuda/elementwise/joined_program.h"

#include "base/error.h"

namespace tenon::cuda {
namespace {

/// The kernel repeats a joined program's code many times.
constexpr size_t most_joined_instructions = 32;
/// It shares the 4 KB of arguments with that kernel.
constexpr size_t most_joined_loads = 8;

std::string struct_of(const Formula& formula, std::string_view name) {
  return fmt::format("{0}namespace tenon::cuda {{\nusing {1} = JoinedProgram<{1}Formula>;\n}}\n",
                     formula.source(fmt::format("{}Formula", name)), name);
}

}  // namespace

bool can_join(const Link& link) {
  const Operation& operation = *link.operation;
  const auto* elementwise = std::get_if<Elementwise>(&operation.primitive);
  return elementwise != nullptr &&
         elementwise->program->instructions.size() <= most_joined_instructions &&
         operation.inputs.size() <= most_joined_loads && operation.output().is_row_major();
}

std::string program_struct(const Program& program, std::string_view name,
                           std::optional<size_t> linked) {
  return struct_of(Formula(program, linked), name);
}

bool runs_down_columns(const Operation& operation, int64_t lanes) {
  const Layout& output = operation.output();
  return (output.rank() == 1 || output.rank() == 2) && output.extent(-1) % lanes == 0 &&
         output.is_row_major() && std::ranges::all_of(operation.inputs, [](const Layout& input) {
           return !input.is_present() || input.strides[0] == 0 || input.is_row_major();
         });
}

std::string column_program_struct(const Operation& operation, std::string_view name) {
  Formula formula(*std::get<Elementwise>(operation.primitive).program);
  for (size_t load = 0; load < formula.loads.size(); ++load) {
    const bool is_held = operation.inputs[formula.loads[load]].strides[0] == 0;
    formula.held |= std::uint64_t{is_held} << load;
  }
  return struct_of(formula, name);
}

ProgramCall::ProgramCall(const Operation& operation, std::optional<size_t> linked)
    : extents_(extents_of(operation.output().shape)) {
  const Formula formula(*std::get<Elementwise>(operation.primitive).program, linked);
  constants_ = formula.constants;
  for (const size_t input : formula.loads) {
    loads_.emplace_back(input, strided(operation.inputs[input].strides));
  }
}

bool ProgramCall::has_whole_lanes(int64_t lanes) const {
  return extents_.sizes[extents_.rank - 1] % lanes == 0;
}

void ProgramCall::bind(Addresses addresses, ProgramOperands& operands) const {
  operands.extents = extents_;
  std::ranges::copy(constants_, operands.constants);
  operands.output = addresses.output();
  for (size_t index = 0; index < loads_.size(); ++index) {
    operands.inputs[index] = loads_[index].second;
    operands.inputs[index].data = addresses.inputs[loads_[index].first].pointer();
  }
}

}  // namespace tenon::cuda
