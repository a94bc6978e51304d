// The arguments of grouped_matmul.cu, and which of its kernels run.

#include "cuda/device/steps.h"
#include "cuda/driver/stream.h"
#include "cuda/gemm/grouped_matmul_parameters.h"
#include "cuda/jit/compiler.h"
#include "cuda/jit/grids.h"
#include "cuda/reduce/sort.h"

namespace tenon::cuda {
namespace {

/// Up to this many places for each group, sharing the matrices does not repay the sort.
constexpr int64_t few_places = 2;
constexpr int64_t widest_load_bytes = 16;

GroupedMatMulArguments arguments_of(const Operation& operation) {
  const Layout& matrices = operation.inputs[GroupedMatMul::matrices];
  GroupedMatMulArguments a{};
  a.places = operation.output().shape[0];
  a.share = operation.inputs[GroupedMatMul::choices].shape[1];
  a.groups = matrices.shape[0];
  a.k_size = matrices.shape[1];
  a.columns = matrices.shape[2];
  a.tile_count = a.groups + ceil_div(a.places, group_tile_size);
  a.is_transposed = matrices.strides[2] != 1;
  a.group_stride = matrices.strides[0];
  a.leading_stride = matrices.strides[a.is_transposed ? 2 : 1];
  const int64_t steps =
      a.k_size | a.group_stride | a.leading_stride | (a.is_transposed ? 0 : a.columns);
  const int64_t starts = matrices.alignment | operation.inputs[GroupedMatMul::rows].alignment;
  a.is_aligned = (steps * width_of(matrices.type) | starts) % widest_load_bytes == 0;
  return a;
}

GroupedMatMulArguments with_addresses(GroupedMatMulArguments arguments, const Launch& launch) {
  const Addresses at = launch.addresses;
  arguments.rows = at.input(GroupedMatMul::rows);
  arguments.matrices = at.input(GroupedMatMul::matrices);
  arguments.choices = at.input<Index>(GroupedMatMul::choices);
  arguments.biases = at.input(GroupedMatMul::biases);
  arguments.output = at.output();
  arguments.fault = Stream::of(launch).fault_channel(launch);
  return arguments;
}

}  // namespace

Step prepare(const Gpu& gpu, const GroupedMatMul& /*primitive*/, const Operation& operation) {
  const ElementType type = operation.output().type;
  const GroupedMatMulArguments fixed = arguments_of(operation);
  const std::string source = module_source("cuda/gemm/grouped_matmul.cu", type);
  const int64_t strip =
      matrix_row_lanes * (fixed.is_aligned ? widest_load_bytes / width_of(type) : 1);
  const int64_t tasks = fixed.tile_count * ceil_div(fixed.columns, group_tile_size);
  // All are loaded, since another shape may need them.
  const Kernel by_columns(gpu.device, source, "multiply_by_columns",
                          fixed.places * fixed.columns * warp_threads);
  const Kernel by_rows(gpu.device, source, "multiply_by_rows",
                       fixed.places * ceil_div(fixed.columns, strip) * block_threads);
  const Kernel list_tiles(gpu.device, source, "list_tiles", fixed.tile_count);
  const Kernel by_tiles(gpu.device, source, "multiply_tiles",
                        Grid{looping_blocks(gpu, tasks), group_tile_threads, 0});
  const Sorter sorter(gpu, {}, ElementType::int64, 1, fixed.places, fixed.places);

  if (fixed.places <= few_places * fixed.groups) {
    return {[fixed, kernel = fixed.is_transposed ? by_columns : by_rows](const Launch& launch) {
      kernel.launch(launch, with_addresses(fixed, launch));
    }};
  }
  const auto run = [=](const Launch& launch) {
    GroupedMatMulArguments arguments = with_addresses(fixed, launch);
    arguments.tiles = launch.scratch.pointer<GroupTile>();
    arguments.order = reinterpret_cast<Index*>(arguments.tiles + fixed.tile_count);
    sorter.run(launch, arguments.choices, arguments.order, arguments.order + fixed.places);
    list_tiles.launch(launch, arguments);
    by_tiles.launch(launch, arguments);
  };
  return {run, fixed.tile_count * int64_t{sizeof(GroupTile)} +
                   fixed.places * int64_t{sizeof(Index)} + sorter.scratch_bytes()};
}

}  // namespace tenon::cuda
