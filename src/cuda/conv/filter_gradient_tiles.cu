// The gradient of a convolution's filters with mma.sync, from sm_80 on: for each group,
// [filters, pixels] x [pixels, taps * channels].
//
// A block has FILTERS by 128 of the sums, each warp 32 by 64, over one split of the pixels. Both
// operands lie with a row for each pixel, and are turned as they leave shared memory. Threads
// gather them in pieces of GRADIENT_PIECE and IMAGE_PIECE bytes, so no window is written out.

#include "cuda/conv/filter_taps.cuh"
#include "cuda/tiles/copies.cuh"
#include "cuda/tiles/mma.cuh"

namespace tenon::cuda {

constexpr int tile_filters = FILTERS;
constexpr int threads = 2 * tile_filters;
constexpr int step_pixels = gradient_step_pixels(sizeof(Element));
constexpr int warp_columns = 64;

struct Stage {
  Element gradient[step_pixels][tile_filters + gradient_row_spare];
  Element windows[step_pixels][gradient_tile_columns + gradient_row_spare];
};

static_assert(sizeof(Stage) == gradient_stage_bytes(tile_filters));

/// How the block shares the rows of a tile: a thread takes one piece of every few.
template <int Columns, int PieceBytes>
struct Share {
  static constexpr int pieces = Columns * sizeof(Element) / PieceBytes;

  __device__ static int column() { return threadIdx.x % pieces * (PieceBytes / sizeof(Element)); }

  /// source(row) is null where the piece is zeros.
  template <typename Tile, typename Source>
  __device__ __forceinline__ static void start(Tile& tile, const void* any_address, Source source) {
#pragma unroll
    for (int first = 0; first < step_pixels; first += threads / pieces) {
      const int row = first + threadIdx.x / pieces;
      const void* piece = source(row);
      cp_async_cached<PieceBytes>(shared_address(&tile[row][column()]),
                                  piece == nullptr ? any_address : piece, piece != nullptr);
    }
  }
};

using GradientShare = Share<tile_filters, GRADIENT_PIECE>;
using ImageShare = Share<gradient_tile_columns, IMAGE_PIECE>;

/// 16 columns of a tile from `corner` on, over the K of one mma. They serve as a left operand,
/// or as two right ones.
template <bool IsLeft, int Pitch>
__device__ __forceinline__ void load_turned(unsigned (&words)[4], const Element* corner) {
  if constexpr (same<Element, float32>) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = lane() % 4 + (IsLeft ? i / 2 : i % 2) * 4;
      words[i] = as_tf32(widen(corner[row * Pitch + lane() / 4 + (IsLeft ? i % 2 : i / 2) * 8]));
    }
  } else {
    const int row = IsLeft ? lane() % 8 + lane() / 16 * 8 : lane() % 16;
    const int column = IsLeft ? lane() / 8 % 2 * 8 : lane() / 16 * 8;
    ldmatrix_transposed(words, shared_address(corner + row * Pitch + column));
  }
}

__device__ __forceinline__ void multiply_step(Sums<warp_columns> (&sums)[2], const Stage& stage,
                                              int filter, int first_column) {
#pragma unroll
  for (int pixel = 0; pixel < step_pixels; pixel += step_pixels / 2) {
    unsigned left[2][4];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      load_turned<true, tile_filters + gradient_row_spare>(
          left[half], &stage.gradient[pixel][filter + 16 * half]);
    }
#pragma unroll
    for (int column = 0; column < warp_columns; column += 16) {
      unsigned right[4];
      load_turned<false, gradient_tile_columns + gradient_row_spare>(
          right, &stage.windows[pixel][first_column + column]);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        mma<Element>(sums[half].values + column / 2, left[half], right);
        mma<Element>(sums[half].values + column / 2 + 4, left[half], right + 2);
      }
    }
  }
}

/// A part is [groups * filters, taps, channels].
extern "C" __global__ void __launch_bounds__(threads, resident_gradient_threads / threads)
    filter_gradient_tiles(const __grid_constant__ FilterGradientArguments a) {
  extern __shared__ __align__(128) unsigned char shared[];
  Stage* stages = reinterpret_cast<Stage*>(shared);
  const GemmShape& shape = a.shape;
  const int columns = shape.taps * shape.channels.value;
  const int column_tiles = (columns + gradient_tile_columns - 1) / gradient_tile_columns;
  const int split = static_cast<int>(blockIdx.x) / a.split_workers;
  const int tile = static_cast<int>(blockIdx.x) % a.split_workers;
  const int tile_column = tile % column_tiles * gradient_tile_columns;
  const int group = tile / column_tiles % shape.groups;
  const int tile_filter = tile / column_tiles / shape.groups * tile_filters;
  const int first_pixel = split * a.split_pixels;
  const int end_pixel = min(shape.rows, first_pixel + a.split_pixels);

  const int own_filter = tile_filter + GradientShare::column();
  const int own_column = tile_column + ImageShare::column();
  const TapFinder tap(shape, own_column / shape.channels);
  const Element* gradient =
      static_cast<const Element*>(a.gradient) + group * a.group_stride + own_filter;
  const Element* image = static_cast<const Element*>(a.image) + group * shape.channels.value +
                         own_column % shape.channels;
  const auto start = [&](Stage& stage, int first) {
    GradientShare::start(stage.gradient, a.gradient, [&](int row) {
      const bool is_real = first + row < end_pixel && own_filter < shape.columns;
      return is_real ? gradient + Index{first + row} * (shape.groups * a.group_stride) : nullptr;
    });
    ImageShare::start(stage.windows, a.image, [&](int row) {
      const Index pixel = tap.under(first + row);
      const bool is_real = first + row < end_pixel && own_column < columns && pixel >= 0;
      return is_real ? image + pixel * (shape.groups * shape.channels.value) : nullptr;
    });
  };
  const int warp = threadIdx.x / warp_threads;
  const int warp_filter = warp / 2 * 32;
  const int warp_column = warp % 2 * warp_columns;
  const int steps = (end_pixel - first_pixel + step_pixels - 1) / step_pixels;
  pdl_wait_then_launch();

  Sums<warp_columns> sums[2] = {};
  run_through_stages<warp_stages>(
      steps, [&](int step) { start(stages[step % warp_stages], first_pixel + step * step_pixels); },
      [&](int step) { multiply_step(sums, stages[step % warp_stages], warp_filter, warp_column); });

  float* part = static_cast<float*>(a.parts) +
                (Index{split} * shape.groups + group) * shape.columns * columns;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
#pragma unroll
    for (int i = 0; i < warp_columns / 4; ++i) {
      const int filter = tile_filter + warp_filter + 16 * half + fragment_row(i % 2);
      const int column = tile_column + warp_column + i / 2 * 8 + first_column();
      if (filter < shape.columns && column < columns) {
        *reinterpret_cast<float2*>(part + Index{filter} * columns + column) = {
            sums[half].values[2 * i], sums[half].values[2 * i + 1]};
      }
    }
  }
}

}  // namespace tenon::cuda
