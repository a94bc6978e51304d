#include "cuda/gemm/hopper_pipeline.h"

#include "base/error.h"
#include "cuda/driver/tensor_map.h"

namespace tenon::cuda {
namespace {

constexpr int most_streaming_row_tiles = 16;
constexpr int least_long_steps = 24;
constexpr int band_rows = 8;

/// Those that TMA walks: two, unless the windows have a third.
std::span<const GemmAxis> window_axes_of(const GemmShape& shape) {
  const GemmAxis& outermost = shape.axes[0];
  const bool is_flat = outermost.input == 1 && outermost.output.value == 1 &&
                       outermost.size.value == 1 && outermost.pad == 0;
  return std::span(shape.axes).subspan(is_flat ? 1 : 0);
}

int tap_steps_of(const HopperOperand& left) {
  return static_cast<int>(
      ceil_div(left.shape.channels.value * width_of(left.type), left.step_bytes));
}

}  // namespace

bool HopperOperand::can_be_mapped() const {
  return is_pointwise || can_map_windows(window_axes_of(shape));
}

int HopperOperand::steps() const {
  return shape.taps * tap_steps_of(*this);
}

TensorMap HopperOperand::map(const void* data, int rows) const {
  const auto step = static_cast<int>(step_bytes / width_of(type));
  Shape sizes = {shape.channels.value};
  Shape strides = {pitch};
  if (is_pointwise) {
    sizes.push_back(shape.rows);
    return map_boxes({data, type, sizes, strides, true}, std::array<int64_t, 2>{step, rows});
  }
  const std::span<const GemmAxis> axes = window_axes_of(shape);
  int images = shape.rows;
  for (size_t axis = axes.size(); axis-- > 0;) {
    sizes.push_back(axes[axis].input);
    strides.push_back(strides.back() * axes[axis].input);
    images = images / axes[axis].output;
  }
  sizes.push_back(images);
  return map_windows({data, type, sizes, strides, true}, axes, step, rows);
}

HopperLaunch plan_hopper_launch(const Gpu& gpu, const HopperOperand& left,
                                const HopperBlock& block) {
  const Tiling& tiling = block.tiling;
  const int resident = block.resident;
  const GemmShape& shape = left.shape;
  HopperTiles a{};
  a.shape = shape;
  a.window_axes = left.is_pointwise ? 0 : static_cast<int>(window_axes_of(shape).size());
  a.tap_steps = tap_steps_of(left);
  a.row_tiles = static_cast<int>(ceil_div(shape.rows, tiling.rows));
  a.column_tiles = static_cast<int>(ceil_div(shape.columns, tiling.columns));
  a.band_rows = band_rows;
  a.splits = tiling.splits;
  // TMA takes as long over rows of zeros as over real ones.
  a.loaded_rows =
      static_cast<int>(std::clamp<int64_t>(round_up(shape.rows, 8), tiling.rows - 56, tiling.rows));
  a.streams_weights = a.row_tiles <= most_streaming_row_tiles;

  const int multiprocessors = gpu.device.multiprocessors();
  const int tiles = a.row_tiles * a.column_tiles;
  const int blocks =
      tiling.splits > 1 ? tiles * tiling.splits : std::min(tiles, resident * multiprocessors);
  // Half the shared memory leaves the rest to the next kernel's start. A long walk through the
  // K gains more from having all of it in flight. The system takes 1 KB of each block's share.
  const bool takes_all =
      tiling.splits == 1 && blocks <= multiprocessors && left.steps() >= least_long_steps;
  const int capacity = (gpu.device.shared_bytes() + 1024) / (takes_all ? 1 : resident) - 1024;
  const int beside_stages = static_cast<int>(round_up(block.fixed_bytes, 1024)) +
                            exchange_slots(tiling.splits) * exchanged_bytes;
  const int stage_bytes = (a.loaded_rows + tiling.columns) * left.step_bytes;
  a.stages = std::min((capacity - beside_stages) / stage_bytes, max_hopper_stages);
  return {a, Grid{blocks, 2 * tiling.rows + block.loader_threads(),
                  beside_stages + a.stages * stage_bytes, tiling.splits}};
}

std::string HopperBlock::source(int step_bytes) const {
  return fmt::format(
      "#define ROWS {}\n#define COLUMNS {}\n#define RESIDENT {}\n#define LOADER_THREADS {}\n"
      "#define STEP_BYTES {}\n",
      tiling.rows, tiling.columns, resident, loader_threads(), step_bytes);
}

}  // namespace tenon::cuda
