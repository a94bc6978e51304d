// An element-wise program as a kernel of its own.

#include "base/error.h"
#include "cuda/device/steps.h"
#include "cuda/jit/program_source.h"

namespace tenon::cuda {
namespace {

/// Each lane repeats the program's code, so a long one takes long to compile, and is bound by its
/// arithmetic anyway.
constexpr size_t most_wide_instructions = 96;

int lane_count(const Program& program) {
  if (program.instructions.size() > most_wide_instructions) {
    return 1;
  }
  return std::ranges::any_of(program.instructions, is_half, &Instruction::type) ? 8 : 4;
}

/// A batch norm would spend more on loading its statistics again and again than on its image.
bool holds_many_columns(const Operation& operation, int lanes) {
  constexpr int least_held = 4;
  const auto is_by_column = [](const Layout& input) {
    return input.rank() == 2 && input.strides[0] == 0 && input.strides[1] != 0;
  };
  return std::ranges::count_if(operation.inputs, is_by_column) >= least_held &&
         runs_down_columns(operation, lanes);
}

Kernel column_kernel(const Gpu& gpu, const Operation& operation, int lanes) {
  constexpr int64_t threads_per_multiprocessor = 2048;
  const Shape& shape = operation.output().shape;
  const int64_t threads = std::min(threads_for_lanes(shape, lanes),
                                   threads_per_multiprocessor * gpu.device.multiprocessors());
  const auto blocks =
      static_cast<int>(ceil_div(std::max(threads, shape[1] / lanes), block_threads));
  const std::string source =
      fmt::format("{}#define LANES {}\n#include \"cuda/elementwise/down_columns.cuh\"\n",
                  column_program_struct(operation, "Program"), lanes);
  return {gpu.device, source, "down_columns", Grid{blocks, block_threads, 0}};
}

}  // namespace

std::string elementwise_source(const Program& program) {
  return fmt::format(R"({}using namespace tenon::cuda;
extern "C" __global__ void __launch_bounds__(block_threads)
    elementwise(const __grid_constant__ Program program) {{
  pdl_launch_then_wait();
  for_own_lanes<{}>(program.extents, [&](Index position, auto count) {{
    store_lanes(program.output + position, program.at<count.value>(position));
  }});
}}
)",
                     program_struct(program, "Program"), lane_count(program));
}

bool has_kernel(const Gpu& /*gpu*/, const Elementwise& elementwise,
                const Operation& /*operation*/) {
  return std::cmp_less_equal(
      std::ranges::count(elementwise.program->instructions, Opcode::input, &Instruction::opcode),
      max_program_loads);
}

Step prepare(const Gpu& gpu, const Elementwise& elementwise, const Operation& operation) {
  const ProgramCall call(operation);
  const Program& program = *elementwise.program;
  const int lanes = lane_count(program);
  const Kernel kernel = holds_many_columns(operation, lanes)
                            ? column_kernel(gpu, operation, lanes)
                            : Kernel(gpu.device, elementwise_source(program), "elementwise",
                                     threads_for_lanes(operation.output().shape, lanes));
  return {[=](const Launch& launch) {
    ProgramOperands operands;
    call.bind(launch.addresses, operands);
    kernel.launch(launch, operands);
  }};
}

}  // namespace tenon::cuda
