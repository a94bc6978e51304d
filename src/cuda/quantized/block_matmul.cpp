// BlockMatMul. A few rows multiply the quantised values as they are. For more, it pays to write the
// weights out as floats, some columns at a time, and to leave the GEMM to cuBLASLt.

#include "cuda/quantized/quantized.h"

#include <bit>
#include <cstring>

#include "base/error.h"
#include "cuda/device/steps.h"
#include "cuda/gemm/cublas.h"
#include "cuda/gemm/tiled_gemm.h"
#include "cuda/jit/compiler.h"
#include "cuda/quantized/block_parameters.h"

namespace tenon::cuda {
namespace {

constexpr int tensor_core_rows = 8;
/// Each group of rows reads the quantised values again. Writing the weights out costs about as much
/// as this.
constexpr int64_t most_tensor_core_groups = 4;
constexpr int64_t most_plain_groups = 8;
constexpr int fewest_warps = tensor_core_rows * block_tile_columns / warp_threads;
/// Every GPU has this much for a block.
constexpr int most_shared_bytes = 48 << 10;
constexpr int64_t most_dequantized_bytes = int64_t{64} << 20;

void pack_quants(const std::byte* quants, int64_t columns, int64_t column_bytes,
                 std::byte* packed) {
  const int64_t chunks = ceil_div(column_bytes, block_chunk_bytes);
  for (int64_t column = 0; column < columns; ++column) {
    const int64_t tile = column / block_tile_columns;
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const int64_t slot =
          (tile * chunks + chunk) * block_tile_columns + column % block_tile_columns;
      const int64_t start = chunk * block_chunk_bytes;
      std::memcpy(packed + slot * block_chunk_bytes, quants + column * column_bytes + start,
                  std::min<int64_t>(block_chunk_bytes, column_bytes - start));
    }
  }
}

template <size_t Width>
void pack_scales(const std::byte* scales, int64_t columns, int64_t blocks, std::byte* packed) {
  for (int64_t column = 0; column < columns; ++column) {
    const int64_t within = column % block_tile_columns;
    const int64_t first = (column - within) * blocks + within % 8 * 2 + within / 8;
    for (int64_t block = 0; block < blocks; ++block) {
      std::memcpy(packed + (first + block * block_tile_columns) * Width,
                  scales + (column * blocks + block) * Width, Width);
    }
  }
}

/// The weights of one step, but for their addresses.
struct Problem {
  BlockWeights weights;
  std::string source;
  bool takes_row;
  int64_t tiles;
  int64_t chunk_quants;
};

BlockWeights located(BlockWeights weights, const Launch& launch) {
  weights.quants = launch.addresses.input(1);
  weights.scales = launch.addresses.input(BlockMatMul::scales);
  weights.zeros = launch.addresses.input(BlockMatMul::zeros);
  return weights;
}

/// As many warps as hold a tile's quantised values all at once, or more if there are too few tiles
/// to keep the GPU busy.
int chunks_for_each_warp(const Gpu& gpu, const Problem& problem) {
  const int64_t chunks = problem.weights.chunks;
  const int64_t filling = int64_t{most_block_warps} * gpu.device.multiprocessors() / problem.tiles;
  const int64_t warps = std::clamp<int64_t>(std::max(ceil_div(chunks, most_held_chunks), filling),
                                            fewest_warps, most_block_warps);
  return static_cast<int>(ceil_div(chunks, warps));
}

Step prepare_few_rows(const Gpu& gpu, const BlockMatMul& matmul, const Operation& operation,
                      const Problem& problem, int group_rows) {
  const Layout& left = operation.inputs[0];
  const int64_t width = width_of(left.type);
  BlockMatMulArguments fixed{};
  fixed.weights = problem.weights;
  fixed.columns = operation.output().shape[1];
  fixed.rows = static_cast<int>(left.shape[0]);
  fixed.k_size = static_cast<unsigned>(matmul.k_size);
  fixed.row_groups = static_cast<int>(ceil_div(fixed.rows, group_rows));
  fixed.warp_chunks = chunks_for_each_warp(gpu, problem);
  fixed.is_aligned = alignment_after(left.alignment, matmul.k_size * width) % 16 == 0;
  fixed.activation = activation_of(matmul.epilogue);
  fixed.low = matmul.epilogue.low;
  fixed.high = matmul.epilogue.high;

  const int warps =
      std::max(static_cast<int>(ceil_div(problem.weights.chunks, fixed.warp_chunks)), fewest_warps);
  const int rows = std::min(fixed.rows, group_rows);
  const auto chunk_bytes = static_cast<int>(problem.chunk_quants * width);
  const int fitting = (most_shared_bytes / (warps * rows) - block_row_gap) / chunk_bytes;
  fixed.held_chunks = std::min({most_held_chunks, fixed.warp_chunks, fitting});
  fixed.row_pitch = fixed.held_chunks * chunk_bytes + block_row_gap;
  const bool holds_all = fixed.held_chunks == fixed.warp_chunks;
  const bool is_one_row = problem.takes_row && rows == 1 && holds_all && fixed.is_aligned;
  fixed.warp_pitch =
      is_one_row ? row_header_bytes + fixed.warp_chunks * block_tile_columns * block_chunk_bytes
                 : rows * fixed.row_pitch;
  const Grid grid{static_cast<int>(problem.tiles * fixed.row_groups.value), warps * warp_threads,
                  warps * fixed.warp_pitch};
  const char* name = holds_all ? "multiply_at_once" : "multiply_in_rounds";
  const Kernel kernel(gpu.device, problem.source, is_one_row ? "multiply_one_row" : name, grid);
  return {[=](const Launch& launch) {
    BlockMatMulArguments arguments = fixed;
    arguments.weights = located(fixed.weights, launch);
    arguments.left = launch.addresses.input(0);
    arguments.bias = launch.addresses.input(Epilogue::bias);
    arguments.residual = launch.addresses.input(Epilogue::residual);
    arguments.output = launch.addresses.output();
    kernel.launch(launch, arguments);
  }};
}

Step prepare_many_rows(const Gpu& gpu, const Epilogue& epilogue, const Operation& operation,
                       const Problem& problem) {
  const Layout& left = operation.inputs[0];
  const Layout& output = operation.output();
  const int64_t width = width_of(output.type);
  const int64_t columns = output.shape[1];
  const int64_t pitch = problem.weights.chunks * problem.chunk_quants;
  // A multiple of the alignment, so that every piece of the output is as well aligned as the first.
  const int64_t fitting =
      round_up(std::max<int64_t>(most_dequantized_bytes / (pitch * width), 1), buffer_alignment);
  const int64_t piece = std::min(columns, fitting);
  const int64_t weight_bytes = round_up(piece, block_tile_columns) * pitch * width;
  const int64_t alignment = alignment_of_results(operation);
  const auto problem_of = [&](int64_t count, bool adds) {
    return Gemm::Problem{output.type,
                         1,
                         left.shape[0],
                         left.shape[1],
                         count,
                         true,
                         {left.shape[1], 0, left.alignment},
                         {pitch, 0, buffer_alignment},
                         {columns, 0, alignment},
                         adds && operation.inputs[Epilogue::bias].is_present()};
  };
  const int64_t last = (columns - 1) % piece + 1;
  const bool adds = !epilogue.has_activation() && alignment >= 16 &&
                    Gemm::is_possible(gpu, problem_of(piece, true)) &&
                    Gemm::is_possible(gpu, problem_of(last, true));
  const Gemm whole(gpu, problem_of(piece, adds));
  const Gemm rest(gpu, problem_of(last, adds));
  const Kernel dequantize(
      gpu.device, problem.source, "dequantize_blocks",
      ceil_div(piece, block_tile_columns) * problem.weights.chunks * warp_threads);

  const auto run = [=, weights = problem.weights](const Launch& launch) {
    for (int64_t first = 0; first < columns; first += piece) {
      const int64_t count = std::min(piece, columns - first);
      dequantize.launch(
          launch,
          DequantizeArguments{located(weights, launch), launch.scratch.pointer(),
                              first / block_tile_columns, ceil_div(count, block_tile_columns)});
      const auto addend = [&](size_t input) -> const void* {
        const auto* start = launch.addresses.input<std::byte>(input);
        return adds && start != nullptr ? start + first * width : nullptr;
      };
      const Gemm& gemm = count == piece ? whole : rest;
      gemm.run(launch, launch.addresses.input(0), launch.scratch.pointer(),
               launch.addresses.output<std::byte>() + first * width,
               launch.scratch.pointer<std::byte>() + weight_bytes,
               {addend(Epilogue::bias), addend(Epilogue::residual)});
    }
  };
  const Step step{run, weight_bytes + std::max(whole.workspace_bytes(), rest.workspace_bytes())};
  return adds ? step : with_epilogue(gpu, step, epilogue, operation);
}

}  // namespace

std::string block_matmul_source(const BlockForm& form) {
  const int64_t vector_quants = 128 / form.bits;
  return fmt::format(
      "#define BITS {}\n#define HAS_ZEROS {}\n#define VECTOR_BLOCKS {}\n#define TENSOR_CORES {:d}\n"
      "#define TAKES_ROW {:d}\n#define USES_TMA {:d}\n{}",
      form.bits, form.has_zeros, ceil_div(vector_quants, form.block_size), form.uses_tensor_cores(),
      form.takes_row(), form.capability == 90,
      module_source("cuda/quantized/block_matmul.cu", form.type));
}

Tensor pack_block_weights(const Tensor& weights) {
  const int64_t columns = weights.shape()[0];
  const int64_t length = weights.shape()[1];
  const bool are_quantized = weights.type() == ElementType::int32;
  Tensor packed(weights.type(), {round_up(columns, block_tile_columns),
                                 are_quantized ? round_up(length, block_chunk_bytes / 4) : length});
  const auto* source = static_cast<const std::byte*>(weights.data());
  auto* target = static_cast<std::byte*>(packed.data());
  if (packed.size() != weights.size()) {
    std::memset(target, 0, packed.byte_size());
  }
  if (are_quantized) {
    pack_quants(source, columns, 4 * length, target);
  } else if (is_half(weights.type())) {
    pack_scales<2>(source, columns, length, target);
  } else {
    pack_scales<4>(source, columns, length, target);
  }
  return packed;
}

Step prepare(const Gpu& gpu, const BlockMatMul& matmul, const Operation& operation) {
  const Layout& quants = operation.inputs[1];
  const Layout& scales = operation.inputs[BlockMatMul::scales];
  const Layout& zeros = operation.inputs[BlockMatMul::zeros];
  if (quants.packing == 0 || scales.packing == 0 || (zeros.is_present() && zeros.packing == 0)) {
    fail(ErrorCode::failure, "its codes, scales and zero points must be constants");
  }
  const ElementType type = operation.output().type;
  const BlockForm form{type, matmul.bits, matmul.block_size, zeros.is_present(), gpu.capability};
  BlockWeights weights{};
  weights.chunks = static_cast<unsigned>(ceil_div(4 * quants.shape[1], block_chunk_bytes));
  weights.blocks = static_cast<unsigned>(scales.shape[1]);
  weights.block_shift = std::countr_zero(static_cast<std::uint64_t>(matmul.block_size));
  const Problem problem{weights, block_matmul_source(form), form.takes_row(),
                        ceil_div(quants.shape[0], block_tile_columns),
                        8 * block_chunk_bytes / matmul.bits};

  // A run of another shape may need the epilogue's own kernel, and must find it loaded.
  with_epilogue(gpu, {}, matmul.epilogue, operation);
  const int group_rows = form.uses_tensor_cores() ? tensor_core_rows : 1;
  const int64_t most_groups =
      form.uses_tensor_cores() ? most_tensor_core_groups : most_plain_groups;
  if (operation.output().shape[0] > group_rows * most_groups) {
    return prepare_many_rows(gpu, matmul.epilogue, operation, problem);
  }
  return prepare_few_rows(gpu, matmul, operation, problem, group_rows);
}

}  // namespace tenon::cuda
