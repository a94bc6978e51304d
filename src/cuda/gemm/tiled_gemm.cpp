#include "cuda/gemm/tiled_gemm.h"

#include "base/error.h"
#include "cuda/device/steps.h"
#include "cuda/driver/tensor_map.h"
#include "cuda/gemm/hopper_pipeline.h"
#include "cuda/jit/compiler.h"
#include "cuda/jit/program_source.h"

namespace tenon::cuda {
namespace {

constexpr int64_t map_alignment = 16;
/// With fewer bytes to a pixel, most of each step would be zeros.
constexpr int64_t least_window_bytes = 48;

HopperOperand left_of(const TiledGemm& gemm) {
  return {gemm.type, gemm.shape, gemm.pitches.input, gemm.is_pointwise};
}

HopperBlock block_of(ElementType type, const Tiling& tiling) {
  return {tiling, resident_blocks(tiling, type),
          hopper_fixed_bytes(tiling.rows, tiling.columns, static_cast<int>(width_of(type)))};
}

TensorMap map_right(const TiledGemm& gemm, const void* weights, int columns) {
  const GemmShape& shape = gemm.shape;
  const std::array<int64_t, 3> sizes = {shape.channels.value, shape.taps, shape.columns};
  const std::array<int64_t, 2> strides = {sizes[0], sizes[0] * sizes[1]};
  return map_boxes({weights, gemm.type, sizes, strides, true},
                   std::array<int64_t, 3>{hopper_step_bytes / width_of(gemm.type), 1, columns});
}

HopperResults results_of(const TiledGemm& gemm, Addresses addresses) {
  const std::array<int64_t, 2> sizes = {gemm.shape.columns, gemm.shape.rows};
  const auto map = [&](const void* data, int64_t pitch) {
    const std::array<int64_t, 2> box = {hopper_step_bytes / width_of(gemm.type), warp_rows};
    return data == nullptr ? TensorMap() : map_boxes({data, gemm.type, sizes, {&pitch, 1}}, box);
  };
  return {map(addresses.output(), gemm.pitches.output),
          map(addresses.input(Epilogue::residual), gemm.pitches.residual),
          bind(gemm.epilogue, addresses)};
}

void request_all_tiles(const Gpu& gpu, ElementType type, const Epilogue& epilogue) {
  for (const Tiling& tiling : tile_sizes(type)) {
    gpu.device.request(hopper_gemm_source(type, epilogue, tiling), "multiply_tiles",
                       gpu.device.shared_bytes());
  }
}

}  // namespace

std::string hopper_gemm_source(ElementType type, const Epilogue& epilogue, const Tiling& tiling) {
  return activation_source(type, epilogue) + block_of(type, tiling).source(hopper_step_bytes) +
         module_source("cuda/gemm/gemm_hopper.cu", type);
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
         (sizes * width | gemm.alignment) % map_alignment == 0 && left_of(gemm).can_be_mapped() &&
         (gemm.is_pointwise || shape.channels.value * width >= least_window_bytes);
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
  const HopperOperand operand = left_of(gemm);
  const Tiling tiling =
      choose_tiling({gemm.type, gemm.shape.rows, gemm.shape.columns, operand.steps()},
                    gpu.device.multiprocessors(), gpu.requested_tiling);
  HopperLaunch plan = plan_hopper_launch(gpu, operand, block_of(gemm.type, tiling));
  plan.tiles.has_fresh_weights = gemm.has_fresh_weights;
  const Kernel kernel(gpu.device, hopper_gemm_source(gemm.type, gemm.epilogue, tiling),
                      "multiply_tiles", plan.grid);
  return [=](const Launch& launch, Addresses addresses, const void* left) {
    HopperTiles tiles = plan.tiles;
    tiles.left = operand.map(left, tiles.loaded_rows);
    tiles.right = map_right(gemm, addresses.input(1), tiling.columns);
    kernel.launch(launch, tiles, results_of(gemm, addresses));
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
