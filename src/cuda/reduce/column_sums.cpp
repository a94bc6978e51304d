#include "cuda/device/steps.h"
#include "cuda/elementwise/joined_program.h"
#include "cuda/jit/compiler.h"
#include "cuda/jit/grids.h"
#include "cuda/training/training_parameters.h"

namespace tenon::cuda {
namespace {

/// With fewer, a thread would spend its time on adding its sums to the others'.
constexpr int64_t least_own_rows = 8;
/// With more, its float32 sums would lose digits.
constexpr int64_t most_own_rows = 1024;

Kernel adding_kernel(const Gpu& gpu, ElementType type, const ColumnArguments& a, int64_t images) {
  const std::string source = module_source("cuda/reduce/column_sums.cu", type);
  if (a.group == 0) {
    return {gpu.device, source, "add_column_parts", a.columns * warp_threads};
  }
  const int parts = narrowed_under(max_small_count, a.group * a.splits);
  return {gpu.device, source, "add_group_parts",
          Grid{narrowed_under(max_small_count, images * a.columns / a.group),
               std::max(power_of_two_for(parts, block_threads), warp_threads), 0}};
}

/// `before` is null, or the element-wise operation that makes the gradient.
Step prepare_sums(const Gpu& gpu, const Operation* before, const Operation& operation) {
  const bool takes_moments = !std::holds_alternative<ColumnSums>(operation.primitive);
  const Layout& input = operation.inputs[0];
  const std::optional<ProgramCall> call =
      before == nullptr ? std::nullopt : std::optional(ProgramCall(*before));
  const int64_t wide = wide_lanes_for(input.type);
  ColumnArguments fixed{};
  if (const auto* factors = std::get_if<GroupFactors>(&operation.primitive)) {
    fixed.group = factors->group;
    fixed.is_by_group = operation.inputs[1].size() < input.extent(-1);
    fixed.epsilon = factors->epsilon;
  }
  fixed.rows = input.extent(-2);
  fixed.columns = input.extent(-1);
  const int64_t images = fixed.group > 0 ? input.shape[0] : 1;
  fixed.is_wide = fixed.columns % wide == 0;
  const int64_t loads = fixed.columns / (fixed.is_wide ? wide : 1);
  fixed.column_threads = power_of_two_for(loads, fixed.is_wide ? 16 : warp_threads);
  fixed.column_blocks = static_cast<int>(ceil_div(loads, fixed.column_threads));
  const int64_t slice_rows = ceil_div(fixed.rows, block_threads / fixed.column_threads);
  const int64_t to_fill_gpu = column_blocks_at_once(call.has_value()) *
                              gpu.device.multiprocessors() / (images * fixed.column_blocks);
  fixed.splits = static_cast<int>(std::max(
      std::min(to_fill_gpu, slice_rows / (fixed.group > 0 ? least_own_rows / 2 : least_own_rows)),
      ceil_div(slice_rows, most_own_rows)));

  const std::string source =
      "#define ELEMENT " + kernel_type_name(input.type) + "\n" +
      (call ? "#define BEFORE\n" + column_program_struct(*before, "Before") : "") +
      "#include \"cuda/reduce/column_sums.cu\"\n";
  const char* name = fixed.group > 0 ? "group_moments"
                     : takes_moments ? "column_moments"
                                     : "column_sums";
  const Kernel sum(
      gpu.device, source, name,
      Grid{narrowed_under(max_small_count, images * fixed.splits * fixed.column_blocks),
           block_threads, 0});
  const Kernel add = adding_kernel(gpu, input.type, fixed, images);
  const auto run = [=, &operation](const Launch& launch) {
    ProgramOperands operands;
    Addresses at = launch.addresses;
    if (call) {
      call->bind(at, operands);
      at = addresses_after(*before, operation, at);
    }
    ColumnArguments a = fixed;
    a.gradient = at.input(0);
    a.values = at.input(takes_moments ? 0 : 1);
    a.means = takes_moments ? nullptr : at.input(2);
    a.parts = launch.scratch.pointer();
    a.outputs[0] = at.output(0);
    a.outputs[1] = at.output(1);
    if (a.group > 0) {
      a.scale = at.input(1);
      a.bias = at.input(2);
      a.outputs[2] = at.output(2);
    }
    sum.launch(launch, a, operands);
    add.launch(launch, a);
  };
  return {.run = run,
          .scratch_bytes = 2 * images * fixed.columns * fixed.splits * int64_t{sizeof(double)},
          .operation_count = call ? 2U : 1U};
}

}  // namespace

std::optional<Step> join_column_sums(const Gpu& gpu, std::span<const Link> chain) {
  // Room for a batch norm, a residual and an activation, whose gradient the program is.
  constexpr size_t most_instructions = 64;
  constexpr size_t max_inputs = 8;
  const Operation& before = *chain[0].operation;
  const auto* elementwise = std::get_if<Elementwise>(&before.primitive);
  if (elementwise == nullptr ||
      !std::holds_alternative<ColumnSums>(chain[1].operation->primitive) || chain[1].input != 0 ||
      elementwise->program->instructions.size() > most_instructions ||
      before.inputs.size() > max_inputs || !runs_down_columns(before, 1) ||
      (before.output().rank() == 2 &&
       before.output().shape != chain[1].operation->inputs[0].shape)) {
    return std::nullopt;
  }
  return prepare_sums(gpu, &before, *chain[1].operation);
}

Step prepare(const Gpu& gpu, const ColumnMoments& /*primitive*/, const Operation& operation) {
  return prepare_sums(gpu, nullptr, operation);
}

Step prepare(const Gpu& gpu, const GroupFactors& /*primitive*/, const Operation& operation) {
  return prepare_sums(gpu, nullptr, operation);
}

Step prepare(const Gpu& gpu, const ColumnSums& /*primitive*/, const Operation& operation) {
  return prepare_sums(gpu, nullptr, operation);
}

}  // namespace tenon::cuda
