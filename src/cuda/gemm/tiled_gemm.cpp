#include "cuda/gemm/tiled_gemm.h"

#include "base/error.h"
#include "cuda/device/steps.h"
#include "cuda/driver/tensor_map.h"
#include "cuda/jit/compiler.h"
#include "cuda/jit/program_source.h"

namespace tenon::cuda {
namespace {

constexpr int hopper_capability = 90;
constexpr int64_t map_alignment = 16;
constexpr int most_streaming_row_tiles = 16;
constexpr int least_long_steps = 24;
/// With fewer bytes to a pixel, most of each step would be zeros.
constexpr int64_t least_window_bytes = 48;

/// Those that TMA walks: two, unless the windows have a third.
std::span<const GemmAxis> window_axes_of(const GemmShape& shape) {
  const GemmAxis& outermost = shape.axes[0];
  const bool is_flat = outermost.input == 1 && outermost.output.value == 1 &&
                       outermost.size.value == 1 && outermost.pad == 0;
  return std::span(shape.axes).subspan(is_flat ? 1 : 0);
}

TensorMap map_left(const TiledGemm& gemm, const void* left, int tile_rows) {
  const GemmShape& shape = gemm.shape;
  Shape sizes = {shape.channels.value};
  Shape strides = {gemm.pitches.input};
  if (gemm.is_pointwise) {
    sizes.push_back(shape.rows);
    return map_boxes({left, gemm.type, sizes, strides, true},
                     std::array<int64_t, 2>{hopper_step_bytes / width_of(gemm.type), tile_rows});
  }
  const std::span<const GemmAxis> axes = window_axes_of(shape);
  int images = shape.rows;
  for (size_t axis = axes.size(); axis-- > 0;) {
    sizes.push_back(axes[axis].input);
    strides.push_back(strides.back() * axes[axis].input);
    images = images / axes[axis].output;
  }
  sizes.push_back(images);
  return map_windows({left, gemm.type, sizes, strides, true}, axes, tile_rows);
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
  const auto map_results = [&](const void* data, int64_t pitch) {
    constexpr int64_t warp_rows = 16;
    return map_boxes({data, gemm.type, results, {&pitch, 1}}, std::array{step, warp_rows});
  };
  a.output = map_results(addresses.output(), gemm.pitches.output);
  if (a.epilogue.residual != nullptr) {
    a.residual = map_results(a.epilogue.residual, gemm.pitches.residual);
  }
}

void request_all_tiles(const Gpu& gpu, ElementType type, const Epilogue& epilogue) {
  for (const Tiling& tiling : tile_sizes(type)) {
    gpu.device.request(hopper_gemm_source(type, epilogue, tiling), "multiply_tiles",
                       gpu.device.shared_bytes());
  }
}

}  // namespace

std::string hopper_gemm_source(ElementType type, const Epilogue& epilogue, const Tiling& tiling) {
  return fmt::format("{}#define ROWS {}\n#define COLUMNS {}\n#define RESIDENT {}\n{}",
                     activation_source(type, epilogue), tiling.rows, tiling.columns,
                     resident_blocks(tiling, type),
                     module_source("cuda/gemm/gemm_hopper.cu", type));
}

std::string ampere_gemm_source(ElementType type, const Epilogue& epilogue, int columns,
                               int piece_bytes) {
  return fmt::format("{}#define COLUMNS {}\n#define PIECE_BYTES {}\n{}",
                     activation_source(type, epilogue), columns, piece_bytes,
                     module_source("cuda/gemm/gemm_ampere.cu", type));
}

GemmEpilogue bind(const Epilogue& epilogue, Addresses addresses) {
  GemmEpilogue bound{addresses.input(Epilogue::bias),
                     addresses.input(Epilogue::residual),
                     epilogue.low,
                     epilogue.high,
                     {}};
  size_t load = 0;
  for (size_t index = 0; epilogue.program && index < epilogue.program->instructions.size();
       ++index) {
    const Instruction& instruction = epilogue.program->instructions[index];
    if (instruction.opcode == Opcode::input && instruction.integer > 0) {
      bound.loads[load++] = addresses.input(Epilogue::residual + instruction.integer - 1);
    }
  }
  return bound;
}

bool has_even_results(const Operation& operation) {
  return operation.inputs[Epilogue::bias].is_row_major() &&
         pixel_pitch(operation.inputs[Epilogue::residual]) && pixel_pitch(operation.output()) &&
         operation.inputs.size() < Epilogue::vectors + max_epilogue_loads;
}

std::optional<int64_t> pixel_pitch(const Layout& layout) {
  if (!layout.is_present()) {
    return 0;
  }
  const int64_t channels = layout.extent(-1);
  if (layout.is_row_major()) {
    return channels;
  }
  Layout pixels = layout;
  pixels.shape.back() = 1;
  merge_axes({&pixels});
  const bool is_even = pixels.rank() == 1 && pixels.strides[0] >= channels &&
                       (channels == 1 || layout.stride(-1) == 1);
  return is_even ? std::optional(pixels.strides[0]) : std::nullopt;
}

GemmPitches pitches_of(const Operation& operation, int64_t input_pitch) {
  return {input_pitch, pixel_pitch(operation.inputs[Epilogue::residual]).value(),
          pixel_pitch(operation.output()).value()};
}

bool suits_hopper_gemm(const Gpu& gpu, const TiledGemm& gemm) {
  const GemmShape& shape = gemm.shape;
  const int64_t width = width_of(gemm.type);
  const auto& [input, residual, output] = gemm.pitches;
  const int64_t sizes = shape.channels.value | shape.columns | input | residual | output;
  return gpu.capability == hopper_capability && shape.groups == 1 &&
         (sizes * width | gemm.alignment) % map_alignment == 0 &&
         (gemm.is_pointwise || (can_map_windows(window_axes_of(shape)) &&
                                shape.channels.value * width >= least_window_bytes));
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
  if (!suits_hopper_gemm(gpu, gemm)) {
    return {};
  }
  request_all_tiles(gpu, gemm.type, gemm.epilogue);
  const GemmShape& shape = gemm.shape;
  const int width = static_cast<int>(width_of(gemm.type));
  HopperGemmArguments a{};
  a.shape = shape;
  a.window_axes = gemm.is_pointwise ? 0 : static_cast<int>(window_axes_of(shape).size());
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
  const Kernel kernel(gpu.device, hopper_gemm_source(gemm.type, gemm.epilogue, tiling),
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
  a.pitches = gemm.pitches;
  a.shape = shape;
  a.column_tiles = static_cast<int>(ceil_div(shape.columns, columns));
  a.groups = shape.groups;
  const int64_t blocks = ceil_div(shape.rows, warp_tile_rows) * a.column_tiles.value * shape.groups;
  const Kernel kernel(gpu.device,
                      ampere_gemm_source(gemm.type, gemm.epilogue, columns, piece_bytes),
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
