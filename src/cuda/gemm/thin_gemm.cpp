#include "cuda/gemm/thin_gemm.h"

#include "base/error.h"
#include "cuda/jit/compiler.h"
#include "cuda/jit/grids.h"
#include "cuda/jit/program_source.h"

namespace tenon::cuda {
namespace {

constexpr int wide_columns = 64;
/// For few rows: a block then has fewer weights to wait for, and there are more blocks.
constexpr int narrow_columns = 16;
/// With more steps, gemm_hopper.cu is quicker unless each multiprocessor has many rows.
constexpr int few_steps = 12;
constexpr int many_rows_each = 768;
constexpr int block_warps = block_threads / warp_threads;
/// The kernel adds a window's offset to a tap's, in 32 bits.
constexpr int64_t most_reach = int64_t{1} << 30;

int tile_columns(const GemmShape& shape, int most) {
  return std::max(power_of_two_for(shape.columns, most), 8);
}

int64_t step_count(ElementType type, const GemmShape& shape) {
  return ceil_div(int64_t{shape.taps} * shape.channels.value * width_of(type), thin_step_bytes);
}

/// The weights, and the table of K's pieces.
int64_t shared_bytes(ElementType type, const GemmShape& shape, int64_t piece, int64_t columns) {
  constexpr int64_t reach_bytes = 8;
  const int64_t step_pieces = thin_step_bytes / (piece * width_of(type));
  return step_count(type, shape) * (columns * thin_step_bytes + step_pieces * reach_bytes);
}

/// The most channels that one aligned load can take. Axes of size 1 count too, so that it is the
/// same for every batch.
int piece_of(const GemmShape& shape, const Layout& input) {
  const int64_t width = width_of(input.type);
  if (input.stride(-1) != 1) {
    return 1;
  }
  int64_t steps = shape.channels.value | input.alignment / width | 16 / width;
  for (int64_t axis = 0; axis < input.rank() - 1; ++axis) {
    steps |= input.shape[axis] > 1 ? input.strides[axis] : 0;
  }
  return static_cast<int>(steps & -steps);
}

/// The same for the bias, the residual and the output.
int result_piece_of(const TiledGemm& gemm, int columns) {
  const int64_t width = width_of(gemm.type);
  const int64_t steps = gemm.shape.columns | gemm.pitches.residual | gemm.pitches.output |
                        gemm.alignment / width | 16 / width | columns / 4;
  return static_cast<int>(steps & -steps);
}

/// The large tiles would be mostly empty or out of line, and its weights fit.
bool may_be_thin(const Gpu& gpu, ElementType type, const GemmShape& shape, int most_columns) {
  const int64_t width = width_of(type);
  const int64_t pixel_bytes = shape.channels.value * width;
  const bool wastes_tiles = shape.groups > 1 || pixel_bytes < hopper_step_bytes ||
                            shape.columns <= 32 || (pixel_bytes | shape.columns * width) % 16 != 0;
  return wastes_tiles && step_count(type, shape) > 0 &&
         shared_bytes(type, shape, 1, tile_columns(shape, most_columns)) <=
             gpu.device.shared_bytes() / 2 - 1024;
}

/// Every narrow tile has a warp to itself.
bool has_few_rows(const Gpu& gpu, const GemmShape& shape) {
  return ceil_div(shape.rows, thin_rows) * ceil_div(shape.columns, narrow_columns) * shape.groups <=
         int64_t{block_warps} * gpu.device.multiprocessors();
}

/// A warp that has several tiles of a row uses whole lines of memory. They must leave most of the
/// shared memory to the L1 cache, and work for every warp.
int tiles_for_a_block(const TiledGemm& gemm, int64_t columns, int all_tiles, int64_t row_tiles,
                      int multiprocessors) {
  constexpr int most_tiles = 8;
  constexpr int64_t most_bytes = 48 << 10;
  const int64_t busy_warps = int64_t{3} * 2 * block_warps * multiprocessors;
  for (int tiles = most_tiles; tiles > 1; --tiles) {
    if (all_tiles % tiles == 0 &&
        shared_bytes(gemm.type, gemm.shape, 1, tiles * columns) <= most_bytes &&
        row_tiles * (all_tiles / tiles) >= busy_warps) {
      return tiles;
    }
  }
  return 1;
}

GemmRun prepare_in_tiles(const Gpu& gpu, const TiledGemm& gemm, const Layout& input,
                         int64_t padded_channels, int columns) {
  const GemmShape& shape = gemm.shape;
  ThinGemmArguments a{};
  a.shape = shape;
  a.pitches = gemm.pitches;
  a.image_stride = static_cast<int>(input.strides[0]);
  for (int64_t axis = 1; axis < input.rank() - 1; ++axis) {
    a.axis_strides[max_gemm_axes - input.rank() + 1 + axis] = static_cast<int>(input.strides[axis]);
  }
  a.channel_stride = static_cast<int>(input.stride(-1));
  a.padded_channels = static_cast<int>(padded_channels);
  a.taps = shape.taps;
  a.steps = static_cast<int>(step_count(gemm.type, shape));
  a.has_fresh_weights = gemm.has_fresh_weights;
  a.column_tiles = static_cast<int>(ceil_div(shape.columns, columns));
  const int all_tiles = a.column_tiles.value * shape.groups;
  const int multiprocessors = gpu.device.multiprocessors();
  const int64_t row_tiles = ceil_div(shape.rows, thin_rows);
  a.block_tiles = tiles_for_a_block(gemm, columns, all_tiles, row_tiles, multiprocessors);
  a.column_blocks = all_tiles / a.block_tiles;

  const int piece = piece_of(shape, input);
  const auto bytes =
      static_cast<int>(shared_bytes(gemm.type, shape, piece, int64_t{a.block_tiles} * columns));
  const int resident =
      std::min(thin_resident_blocks(columns), gpu.device.shared_bytes() / (bytes + 1024));
  // Few rows are spread over the multiprocessors.
  a.warps = static_cast<int>(
      std::min<int64_t>(ceil_div(row_tiles * a.column_blocks.value, multiprocessors), block_warps));
  const int64_t most_row_blocks = std::max(resident * multiprocessors / a.column_blocks, 1);
  const int64_t turns = ceil_div(row_tiles, most_row_blocks * a.warps);
  const auto row_blocks = static_cast<int>(ceil_div(row_tiles, turns * a.warps));
  const ThinForm form{columns, piece, result_piece_of(gemm, columns), gemm.pitches.residual != 0};
  const Kernel kernel(gpu.device, thin_gemm_source(gemm.type, gemm.epilogue, form), "convolve_thin",
                      Grid{row_blocks * a.column_blocks.value, block_threads, bytes});
  return [a, kernel, epilogue = gemm.epilogue](const Launch& launch, Addresses addresses,
                                               const void* left) {
    ThinGemmArguments arguments = a;
    arguments.epilogue = bind(epilogue, addresses);
    arguments.input = left;
    arguments.filters = addresses.input(1);
    arguments.output = addresses.output();
    kernel.launch(launch, arguments);
  };
}

}  // namespace

std::string thin_gemm_source(ElementType type, const Epilogue& epilogue, const ThinForm& form) {
  return fmt::format(
      "{}#define COLUMNS {}\n#define PIECE {}\n#define RESULT_PIECE {}\n#define HAS_RESIDUAL "
      "{}\n{}",
      activation_source(type, epilogue), form.columns, form.piece, form.result_piece,
      form.has_residual, module_source("cuda/gemm/gemm_thin.cu", type));
}

bool is_thin(const Gpu& gpu, ElementType type, const GemmShape& shape) {
  // Each tile of columns loads the image anew.
  const int64_t column_tiles = ceil_div(shape.columns, wide_columns);
  const int64_t steps = step_count(type, shape);
  const bool repeats_little = shape.channels.value * width_of(type) % 4 == 0
                                  ? column_tiles <= 4 || column_tiles * steps <= 48
                                  : column_tiles * steps <= 16;
  return repeats_little && may_be_thin(gpu, type, shape, wide_columns);
}

bool suits_thin_gemm(const Gpu& gpu, const TiledGemm& gemm, const Layout& input) {
  int64_t taps = 0;
  for (const GemmAxis& axis : gemm.shape.axes) {
    taps += axis.size.value;
  }
  // A window may start far out in the padding.
  double reach = 0;
  for (int64_t axis = 0; axis < input.rank(); ++axis) {
    auto extent = static_cast<double>(input.shape[axis]);
    if (axis > 0 && axis < input.rank() - 1) {
      const GemmAxis& along = gemm.shape.axes[max_gemm_axes - input.rank() + 1 + axis];
      extent = 1.0 * along.output.value * along.stride + along.pad +
               1.0 * along.size.value * along.dilation;
    }
    reach += (extent - 1) * std::abs(static_cast<double>(input.strides[axis]));
  }
  // A few channels under a large window would take too many loads.
  const bool has_whole_pixels =
      gemm.shape.channels.value * width_of(gemm.type) >= 16 || gemm.is_pointwise;
  const bool suits_narrow = has_whole_pixels && has_few_rows(gpu, gemm.shape) &&
                            may_be_thin(gpu, gemm.type, gemm.shape, narrow_columns);
  return (is_thin(gpu, gemm.type, gemm.shape) || suits_narrow) && input.size() > 0 &&
         taps <= thin_tap_bits && reach < most_reach;
}

GemmRun prepare_thin_gemm(const Gpu& gpu, const TiledGemm& gemm, const Layout& input,
                          int64_t padded_channels) {
  const GemmShape& shape = gemm.shape;
  const int64_t width = width_of(gemm.type);
  const auto in_tiles = [&](int most_columns) {
    return prepare_in_tiles(gpu, gemm, input, padded_channels, tile_columns(shape, most_columns));
  };
  // All are loaded, since the choice may change with the rows.
  const GemmRun narrow = in_tiles(narrow_columns);
  const GemmRun wide = is_thin(gpu, gemm.type, shape) ? in_tiles(wide_columns) : narrow;
  const bool is_aligned = piece_of(shape, input) * width == 16 && gemm.pitches.input > 0;
  const bool is_long =
      step_count(gemm.type, shape) > few_steps || shape.channels.value * width >= hopper_step_bytes;
  GemmRun large = is_aligned && is_long ? prepare_hopper_gemm(gpu, gemm) : GemmRun();
  const bool has_many_rows = shape.rows >= many_rows_each * gpu.device.multiprocessors();
  if (large && (gemm.is_pointwise || !has_many_rows)) {
    return large;
  }
  return has_few_rows(gpu, shape) ? narrow : wide;
}

}  // namespace tenon::cuda
