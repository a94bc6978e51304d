#include "cuda/gemm/tiled_gemm.h"

#include "base/error.h"
#include "cuda/device/steps.h"
#include "cuda/driver/tensor_map.h"
#include "cuda/jit/compiler.h"

namespace tenon::cuda {
namespace {

constexpr int hopper_capability = 90;
constexpr int64_t map_alignment = 16;
constexpr int most_streaming_row_tiles = 16;
constexpr int least_long_steps = 24;
/// With fewer bytes to a pixel, most of each step would be zeros.
constexpr int64_t least_window_bytes = 48;

GemmEpilogue bind(const Epilogue& epilogue, Addresses addresses) {
  return {addresses.input(Epilogue::bias), addresses.input(Epilogue::residual), epilogue.low,
          epilogue.high};
}

bool suits_copy_engine(const TiledGemm& gemm) {
  const GemmShape& shape = gemm.shape;
  const int64_t width = width_of(gemm.type);
  const int64_t pixel_bytes = shape.channels.value * width;
  const GemmAxis& outermost = shape.axes[0];
  const bool has_plain_windows = outermost.input == 1 && outermost.output.value == 1 &&
                                 outermost.size.value == 1 && outermost.pad == 0 &&
                                 can_map_windows(shape.axes[1]) && can_map_windows(shape.axes[2]);
  return shape.groups == 1 &&
         (pixel_bytes | shape.columns * width | gemm.row_stride * width | gemm.alignment) %
                 map_alignment ==
             0 &&
         (gemm.row_stride > 0 || (has_plain_windows && pixel_bytes >= least_window_bytes));
}

TensorMap map_left(const TiledGemm& gemm, const void* left, int tile_rows) {
  const GemmShape& shape = gemm.shape;
  const int64_t channels = shape.channels.value;
  if (gemm.row_stride > 0) {
    const std::array<int64_t, 2> sizes = {channels, shape.rows};
    return map_boxes({left, gemm.type, sizes, {&gemm.row_stride, 1}, true},
                     std::array<int64_t, 2>{hopper_step_bytes / width_of(gemm.type), tile_rows});
  }
  const GemmAxis& down = shape.axes[1];
  const GemmAxis& across = shape.axes[2];
  const std::array<int64_t, 4> sizes = {channels, across.input, down.input,
                                        shape.rows / down.output / across.output};
  const std::array<int64_t, 3> strides = {channels, channels * across.input,
                                          channels * across.input * down.input};
  return map_windows({left, gemm.type, sizes, strides, true}, down, across, tile_rows);
}

void map_operands(HopperGemmArguments& a, const TiledGemm& gemm, const Tiling& tiling,
                  Addresses addresses, const void* left) {
  const GemmShape& shape = gemm.shape;
  const int64_t step = hopper_step_bytes / width_of(gemm.type);
  a.left = map_left(gemm, left, a.loaded_rows);
  const std::array<int64_t, 3> sizes = {shape.channels.value, shape.taps, shape.columns};
  const std::array<int64_t, 2> strides = {sizes[0], sizes[0] * sizes[1]};
  a.right = map_boxes({addresses.input(1), gemm.type, sizes, strides, true},
                      std::array<int64_t, 3>{step, 1, tiling.columns});
  const std::array<int64_t, 2> results = {shape.columns, shape.rows};
  const auto map_results = [&](const void* data) {
    constexpr int64_t warp_rows = 16;
    return map_boxes({data, gemm.type, results, {results.data(), 1}}, std::array{step, warp_rows});
  };
  a.output = map_results(addresses.output());
  if (a.epilogue.residual != nullptr) {
    a.residual = map_results(a.epilogue.residual);
  }
}

void request_all_tiles(const Gpu& gpu, ElementType type, Activation activation) {
  for (const Tiling& tiling : tile_sizes(type)) {
    gpu.device.request(hopper_gemm_source(type, activation, tiling), "multiply_tiles",
                       gpu.device.shared_bytes());
  }
}

}  // namespace

std::string hopper_gemm_source(ElementType type, Activation activation, const Tiling& tiling) {
  return fmt::format(
      "#define ACTIVATION {}\n#define ROWS {}\n#define COLUMNS {}\n#define RESIDENT {}\n{}",
      static_cast<int>(activation), tiling.rows, tiling.columns, resident_blocks(tiling, type),
      module_source("cuda/gemm/gemm_hopper.cu", type));
}

std::string ampere_gemm_source(ElementType type, Activation activation, int columns,
                               int piece_bytes) {
  return fmt::format("#define ACTIVATION {}\n#define COLUMNS {}\n#define PIECE_BYTES {}\n{}",
                     static_cast<int>(activation), columns, piece_bytes,
                     module_source("cuda/gemm/gemm_ampere.cu", type));
}

int64_t alignment_of_results(const Operation& operation) {
  int64_t alignment = operation.output().alignment;
  for (const size_t input : {Epilogue::bias, Epilogue::residual}) {
    if (operation.inputs[input].is_present()) {
      alignment = std::min(alignment, operation.inputs[input].alignment);
    }
  }
  return alignment;
}

GemmRun prepare_hopper_gemm(const Gpu& gpu, const TiledGemm& gemm) {
  if (gpu.capability != hopper_capability || !suits_copy_engine(gemm)) {
    return {};
  }
  const Activation activation = activation_of(gemm.epilogue);
  request_all_tiles(gpu, gemm.type, activation);
  const GemmShape& shape = gemm.shape;
  const int width = static_cast<int>(width_of(gemm.type));
  HopperGemmArguments a{};
  a.shape = shape;
  a.is_windowed = gemm.row_stride == 0;
  a.tap_steps = static_cast<int>(ceil_div(shape.channels.value, hopper_step_bytes / width));
  const int steps = shape.taps * a.tap_steps.value;
  const Tiling tiling = choose_tiling({gemm.type, shape.rows, shape.columns, steps},
                                      gpu.device.multiprocessors(), gpu.requested_tiling);
  a.row_tiles = static_cast<int>(ceil_div(shape.rows, tiling.rows));
  a.column_tiles = static_cast<int>(ceil_div(shape.columns, tiling.columns));
  a.splits = tiling.splits;

  const int resident = resident_blocks(tiling, gemm.type);
  const int tiles = a.row_tiles * a.column_tiles;
  const int blocks = tiling.splits > 1 ? tiles * tiling.splits
                                       : std::min(tiles, resident * gpu.device.multiprocessors());
  // Half the shared memory leaves the rest to the next kernel's start. A long walk through the
  // K gains more from having all of it in flight. The system takes 1 KB of each block's share.
  const bool takes_all =
      tiling.splits == 1 && blocks <= gpu.device.multiprocessors() && steps >= least_long_steps;
  const int capacity = (gpu.device.shared_bytes() + 1024) / (takes_all ? 1 : resident) - 1024;
  const int fixed_bytes =
      static_cast<int>(round_up(hopper_fixed_bytes(tiling.rows, tiling.columns, width), 1024)) +
      exchange_slots(tiling.splits) * exchanged_bytes;
  // TMA takes as long over rows of zeros as over real ones.
  a.loaded_rows =
      static_cast<int>(std::clamp<int64_t>(round_up(shape.rows, 8), tiling.rows - 56, tiling.rows));
  a.streams_weights = a.row_tiles <= most_streaming_row_tiles;
  a.has_fresh_weights = gemm.has_fresh_weights;
  const int stage_bytes = (a.loaded_rows + tiling.columns) * hopper_step_bytes;
  a.stages = std::min((capacity - fixed_bytes) / stage_bytes, max_hopper_stages);
  const Kernel kernel(gpu.device, hopper_gemm_source(gemm.type, activation, tiling),
                      "multiply_tiles",
                      Grid{blocks, 2 * tiling.rows + warp_threads,
                           fixed_bytes + a.stages * stage_bytes, tiling.splits});
  return [=](const Launch& launch, Addresses addresses, const void* left) {
    HopperGemmArguments arguments = a;
    arguments.epilogue = bind(gemm.epilogue, addresses);
    map_operands(arguments, gemm, tiling, addresses, left);
    kernel.launch(launch, arguments);
  };
}

GemmRun prepare_ampere_gemm(const Gpu& gpu, const TiledGemm& gemm) {
  const GemmShape& shape = gemm.shape;
  const int columns = shape.columns <= 64 ? 64 : 128;
  const int piece_bytes = shape.channels.value * width_of(gemm.type) % 16 == 0 ? 16 : 8;
  AmpereGemmArguments a{};
  a.shape = shape;
  a.column_tiles = static_cast<int>(ceil_div(shape.columns, columns));
  a.groups = shape.groups;
  const int64_t blocks = ceil_div(shape.rows, warp_tile_rows) * a.column_tiles.value * shape.groups;
  const Kernel kernel(
      gpu.device, ampere_gemm_source(gemm.type, activation_of(gemm.epilogue), columns, piece_bytes),
      "convolve_tiles",
      Grid{static_cast<int>(blocks), 2 * columns,
           warp_stages * (warp_tile_rows + columns) * warp_row_pitch});
  return [=](const Launch& launch, Addresses addresses, const void* left) {
    AmpereGemmArguments arguments = a;
    arguments.epilogue = bind(gemm.epilogue, addresses);
    arguments.input = left;
    arguments.filters = addresses.input(1);
    arguments.output = addresses.output();
    kernel.launch(launch, arguments);
  };
}

}  // namespace tenon::cuda
