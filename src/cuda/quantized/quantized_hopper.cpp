// Launches quantized_hopper.cu.

#include "base/error.h"
#include "cuda/driver/libraries.h"
#include "cuda/driver/tensor_map.h"
#include "cuda/gemm/hopper_pipeline.h"
#include "cuda/jit/compiler.h"
#include "cuda/quantized/quantized.h"

namespace tenon::cuda {
namespace {

/// Weights up to this size stay in the L2 cache, whatever the order of the tiles.
constexpr int64_t cached_bytes = 16 << 20;

bool multiplies_floats(const QuantizedKernelForm& form) {
  return form.input == ElementType::float8e4m3fn;
}

/// Four threads have 16 bytes of results each.
int64_t group_columns(const QuantizedKernelForm& form) {
  return 64 / width_of(form.result);
}

/// As many as the registers allow, since one block's epilogue hides behind another's main loop.
int resident_blocks(const QuantizedKernelForm& form, const Tiling& tiling) {
  const bool is_light = form.residual == ElementType::undefined;
  if (tiling.rows == 64) {
    return !multiplies_floats(form) ? 3 : tiling.columns == 64 ? 2 : 1;
  }
  return !multiplies_floats(form) && tiling.columns <= (is_light ? 128 : 64) ? 2 : 1;
}

HopperBlock block_of(const QuantizedKernelForm& form, const Tiling& tiling) {
  return {tiling, resident_blocks(form, tiling),
          quantized_hopper_fixed_bytes(tiling.rows, tiling.columns),
          multiplies_floats(form) ? 3 : 1};
}

/// The one that reads least, if each step costs as much again as the shortest.
int step_bytes_for(int channels) {
  constexpr int shortest = hopper_step_bytes / 4;
  return std::ranges::min({hopper_step_bytes, 2 * shortest, shortest}, {}, [&](int bytes) {
    return ceil_div(channels, bytes) * (bytes + shortest);
  });
}

HopperOperand left_of(const QuantizedKernelForm& form, const QuantizedArguments& a) {
  HopperOperand left{form.input,
                     {static_cast<int>(a.pixels), a.filters, a.channels, a.taps, 1, {}},
                     a.channels,
                     true,
                     step_bytes_for(a.channels)};
  for (int axis = 0; axis < max_gemm_axes; ++axis) {
    const QuantizedAxis& own = a.axes[max_window_axes - max_gemm_axes + axis];
    left.shape.axes[axis] = {own.input, own.output, own.size, own.stride, own.dilation, own.pad};
    left.is_pointwise = left.is_pointwise && own.size.value == 1 && own.stride == 1 &&
                        own.pad == 0 && own.input == own.output;
  }
  return left;
}

/// Row 8j + 2q + e of a group in shared memory is its filter q * own + 2j + e.
TensorMap map_filters(const QuantizedKernelForm& form, const QuantizedArguments& a, int step_bytes,
                      int columns) {
  const int64_t group = group_columns(form);
  const int64_t own = group / 4;
  const int64_t pitch = int64_t{a.steps} * quant_step_bytes;
  const std::array<int64_t, 5> sizes = {pitch, 2, 4, own / 2, ceil_div(a.filters, group)};
  const std::array strides = {pitch, own * pitch, 2 * pitch, group * pitch};
  return map_boxes({a.weights, ElementType::int8, sizes, strides},
                   std::array<int64_t, 5>{step_bytes, 2, 4, own / 2, columns / group});
}

/// A block that stays in its columns loads their factors once.
void keep_blocks_in_columns(HopperLaunch& plan) {
  plan.tiles.band_rows = 1;
  const int64_t tiles = int64_t{plan.tiles.row_tiles} * plan.tiles.column_tiles;
  const int even = plan.grid.blocks / plan.tiles.column_tiles * plan.tiles.column_tiles;
  if (even > 0 && ceil_div(tiles, even) == ceil_div(tiles, plan.grid.blocks)) {
    plan.grid.blocks = even;
  }
}

}  // namespace

std::string quantized_hopper_source(const QuantizedKernelForm& form, const Tiling& tiling,
                                    int step_bytes) {
  return fmt::format("{}{}#define COLUMN_GROUP {}\n#define SUM {}\n{}", quantized_form_source(form),
                     block_of(form, tiling).source(step_bytes), group_columns(form),
                     multiplies_floats(form) ? "float" : "int",
                     module_source("cuda/quantized/quantized_hopper.cu", form.input));
}

QuantizedRun prepare_quantized_hopper(const Gpu& gpu, const QuantizedKernelForm& form,
                                      const QuantizedArguments& a) {
  if (gpu.capability != hopper_capability || a.pixels > max_small_count / 2 ||
      (form.input == ElementType::uint8 && !nvrtc().mixes_signs)) {
    return {};
  }
  const HopperOperand left = left_of(form, a);
  if (!left.can_be_mapped()) {
    return {};
  }
  const auto source_for = [&](const Tiling& tiling) {
    return quantized_hopper_source(form, tiling, left.step_bytes);
  };
  for (const Tiling& tiling : tile_sizes(form.input)) {
    if (tiling.columns < 2 * round_up(a.filters, packed_filters)) {
      gpu.device.request(source_for(tiling), "multiply_quantized", gpu.device.shared_bytes());
    }
  }
  const int64_t whole_steps = ceil_div(int64_t{left.steps()} * left.step_bytes, hopper_step_bytes);
  const Tiling tiling = choose_tiling({form.input, a.pixels, a.filters, whole_steps},
                                      gpu.device.multiprocessors(), gpu.requested_tiling);
  HopperLaunch plan = plan_hopper_launch(gpu, left, block_of(form, tiling));
  if (int64_t{a.filters} * a.steps * quant_step_bytes <= cached_bytes) {
    keep_blocks_in_columns(plan);
  }
  const Kernel kernel(gpu.device, source_for(tiling), "multiply_quantized", plan.grid);
  return [=](const Launch& launch, const QuantizedArguments& located) {
    HopperTiles tiles = plan.tiles;
    tiles.left = left.map(located.input, tiles.loaded_rows);
    tiles.right = map_filters(form, located, left.step_bytes, tiling.columns);
    kernel.launch(launch, tiles, located);
  };
}

}  // namespace tenon::cuda
