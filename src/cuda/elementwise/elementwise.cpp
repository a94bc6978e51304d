// Which kernel runs an element-wise program or a copy.

#include "base/error.h"
#include "cuda/device/steps.h"
#include "cuda/elementwise/joined_program.h"
#include "cuda/elementwise/maps.h"
#include "cuda/indexing/copy_gather.h"

namespace tenon::cuda {
namespace {

constexpr int64_t column_lanes = 8;

/// A batch norm would spend more on loading its statistics again and again than on its image.
bool holds_many_columns(const Operation& operation) {
  constexpr int least_held = 4;
  const auto is_by_column = [](const Layout& input) {
    return input.rank() == 2 && input.strides[0] == 0 && input.strides[1] != 0;
  };
  return std::ranges::count_if(operation.inputs, is_by_column) >= least_held &&
         runs_down_columns(operation, column_lanes);
}

Step prepare_down_columns(const Gpu& gpu, const Program& program, const Operation& operation) {
  constexpr int64_t threads_per_multiprocessor = 2048;
  const int64_t lanes = std::min<int64_t>(Formula(program).lanes, column_lanes);
  const Shape& shape = operation.output().shape;
  const int64_t threads = std::min(threads_for_lanes(shape, lanes),
                                   threads_per_multiprocessor * gpu.device.multiprocessors());
  const auto blocks =
      static_cast<int>(ceil_div(std::max(threads, shape[1] / lanes), block_threads));
  const std::string source =
      fmt::format("{}#define LANES {}\n#include \"cuda/elementwise/down_columns.cuh\"\n",
                  column_program_struct(operation, "Program"), lanes);
  const Kernel kernel(gpu.device, source, "down_columns", Grid{blocks, block_threads, 0});
  return {[kernel, call = ProgramCall(operation)](const Launch& launch) {
    ProgramOperands operands;
    call.bind(launch.addresses, operands);
    kernel.launch(launch, operands);
  }};
}

bool has_few_loads(const Operation& operation) {
  const auto* elementwise = std::get_if<Elementwise>(&operation.primitive);
  return elementwise == nullptr ||
         std::cmp_less_equal(std::ranges::count(elementwise->program->instructions, Opcode::input,
                                                &Instruction::opcode),
                             max_program_loads);
}

}  // namespace

bool shares_launches(const Region& region, size_t index) {
  const auto& [operation, places, node] = region.operations[index];
  if (!is_map(*operation) || !has_few_loads(*operation) || holds_many_columns(*operation)) {
    return false;
  }
  // The run skips a copy from an input to an output if the two are bound to one buffer.
  const auto is_whole_endpoint = [&](size_t operand) {
    const Region::Buffer& buffer = region.buffers[places[operand].buffer];
    const Layout& layout = operation->operand(operand);
    return !buffer.is_temporary && layout.size() * width_of(layout.type) == buffer.bytes;
  };
  if (std::holds_alternative<Copy>(operation->primitive)) {
    return !is_whole_endpoint(0) || !is_whole_endpoint(1);
  }
  std::vector<Link> chain;
  find_chain(region, index, chain);
  return chain.size() == 1 || !takes_program_before(*chain[1].operation);
}

bool has_kernel(const Gpu& /*gpu*/, const Elementwise& /*elementwise*/,
                const Operation& operation) {
  return has_few_loads(operation);
}

Step prepare(const Gpu& gpu, const Elementwise& elementwise, const Operation& operation) {
  return holds_many_columns(operation) ? prepare_down_columns(gpu, *elementwise.program, operation)
                                       : prepare_maps(gpu, std::array{&operation});
}

Step prepare(const Gpu& gpu, const Copy& /*copy*/, const Operation& operation) {
  std::optional<Step> step = prepare_ragged_copy(gpu, operation);
  return step ? std::move(*step) : prepare_maps(gpu, std::array{&operation});
}

}  // namespace tenon::cuda
