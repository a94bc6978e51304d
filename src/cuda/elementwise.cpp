// An element-wise program as a kernel of its own.

#include "base/error.h"
#include "cuda/program_source.h"
#include "cuda/steps.h"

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

}  // namespace

std::string elementwise_source(const Program& program) {
  return fmt::format(R"({}using namespace tenon::cuda;
extern "C" __global__ void __launch_bounds__(block_threads)
    elementwise(const __grid_constant__ Program program) {{
  pass_on_and_await();
  for_own_lanes<{}>(program.extents, [&](Index position, auto count) {{
    store_lanes(program.output + position, program.at<count.value>(position));
  }});
}}
)",
                     program_struct(program, "Program"), lane_count(program));
}

Step prepare(const Gpu& gpu, const Elementwise& elementwise, const Operation& operation) {
  const ProgramCall call(operation);
  if (call.load_count() > max_program_loads) {
    return host_step(gpu, operation);
  }
  const Program& program = *elementwise.program;
  const Kernel kernel(gpu.card, elementwise_source(program), "elementwise",
                      threads_for_lanes(operation.output().shape, lane_count(program)));
  return {[=](const Launch& launch) {
    ProgramOperands operands;
    call.bind(launch.addresses, operands);
    kernel.launch(launch, operands);
  }};
}

}  // namespace tenon::cuda
