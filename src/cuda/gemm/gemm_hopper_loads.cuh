#pragma once

// The tiles of gemm_hopper.cu, and the thread that loads them.

#include "cuda/gemm/gemm_parameters.h"
#include "cuda/tiles/tma.cuh"
#include "cuda/tiles/wgmma.cuh"

namespace tenon::cuda {

constexpr int tile_rows = ROWS;
constexpr int tile_columns = COLUMNS;
constexpr int consumer_warps = tile_rows / warp_rows;
constexpr int step_elements = hopper_step_bytes / sizeof(Element);
constexpr int result_slabs = tile_columns / step_elements;
constexpr int result_slab_bytes = warp_rows * slab_row_bytes;

/// A stage has the left tile and then the right one. Where the left is cut short, wgmma reads on
/// into the right, for rows that are never stored.
__device__ inline int left_bytes(const HopperGemmArguments& a) {
  return a.loaded_rows * hopper_step_bytes;
}

__device__ inline int stage_bytes(const HopperGemmArguments& a) {
  return left_bytes(a) + tile_columns * hopper_step_bytes;
}

/// The stages follow it, and then the slots for the sums of the cluster's other blocks.
struct alignas(1024) Shared {
  /// Each warp's residual, which becomes its results.
  unsigned char results[consumer_warps][result_slabs][result_slab_bytes];
  Element bias[consumer_warps][tile_columns];
  Barrier filled[max_hopper_stages];
  Barrier emptied[max_hopper_stages];
  Barrier has_addends[consumer_warps];
  Barrier has_sums[consumer_warps];

  __device__ unsigned stage(const HopperGemmArguments& a, int index) const {
    return shared_address(this + 1) + index * stage_bytes(a);
  }
};
static_assert(sizeof(Shared) - hopper_fixed_bytes(tile_rows, tile_columns, sizeof(Element)) < 1024);

/// A place in the ring of stages.
struct Turn {
  int stage = 0;
  unsigned phase = 0;

  __device__ void advance(int stages) {
    if (++stage == stages) {
      stage = 0;
      ++phase;
    }
  }
};

struct TileCorner {
  int row;
  int column;
};

/// Which tiles a block takes, and which of their steps.
struct Share {
  int first_tile;
  int tile_stride;
  int tiles;
  int split;
  int first_step;
  int steps;

  __device__ explicit Share(const HopperGemmArguments& a)
      : first_tile(static_cast<int>(blockIdx.x) / a.splits),
        tile_stride(static_cast<int>(gridDim.x) / a.splits),
        tiles(a.row_tiles * a.column_tiles),
        split(static_cast<int>(blockIdx.x) % a.splits) {
    const int all_steps = a.shape.taps * a.tap_steps.value;
    first_step = all_steps * split / a.splits;
    steps = all_steps * (split + 1) / a.splits - first_step;
  }
};

/// Tiles go in bands of a few rows, so that those in flight share both operands in the L2 cache.
__device__ inline TileCorner corner_of(const HopperGemmArguments& a, unsigned tile) {
  constexpr unsigned band_rows = 8;
  const unsigned band = tile / (band_rows * a.column_tiles);
  const unsigned within = tile - band * band_rows * a.column_tiles;
  const unsigned rows = min(band_rows, a.row_tiles - band * band_rows);
  return {static_cast<int>((band * band_rows + within % rows) * tile_rows),
          static_cast<int>(within / rows * tile_columns)};
}

class Loader {
 public:
  __device__ Loader(const HopperGemmArguments& a, Shared& shared)
      : a_(a), shared_(shared), share_(a), streaming_(l2_policy<true>()) {}

  /// If the weights never change, the first ones come while the kernel before this one still runs.
  __device__ void run() {
    const int early_steps = a_.has_fresh_weights ? 0 : min(a_.stages, share_.steps);
    const TileCorner first = corner_of(a_, share_.first_tile);
    for (int step = 0; step < early_steps; ++step) {
      shared_.filled[step].arrive_expecting(stage_bytes(a_));
      start_right(step, first, share_.first_step + step);
    }
    pdl_wait_then_launch();

    Turn turn;
    for (int tile = share_.first_tile; tile < share_.tiles; tile += share_.tile_stride) {
      const TileCorner corner = corner_of(a_, tile);
      for (int step = 0; step < share_.steps; ++step) {
        if (tile != share_.first_tile || step >= early_steps) {
          shared_.emptied[turn.stage].await(turn.phase - 1);
          shared_.filled[turn.stage].arrive_expecting(stage_bytes(a_));
          start_right(turn.stage, corner, share_.first_step + step);
        }
        start_left(turn.stage, corner, share_.first_step + step);
        turn.advance(a_.stages);
      }
    }
  }

 private:
  __device__ int channel_of(int step) const { return step % a_.tap_steps * step_elements; }

  __device__ void start_right(int stage, TileCorner corner, int step) const {
    tma::load_async(shared_.stage(a_, stage) + left_bytes(a_), a_.right,
                    {channel_of(step), step / a_.tap_steps, corner.column}, shared_.filled[stage],
                    streaming_, a_.streams_weights);
  }

  /// For a convolution, TMA walks from the first row's window through those after it.
  __device__ void start_left(int stage, TileCorner corner, int step) const {
    if (a_.window_axes == 0) {
      tma::load_async(shared_.stage(a_, stage), a_.left, {channel_of(step), corner.row},
                      shared_.filled[stage]);
      return;
    }
    const GemmAxis& down = a_.shape.axes[1];
    const GemmAxis& across = a_.shape.axes[2];
    const int line = corner.row / across.output;
    const int tap = step / a_.tap_steps;
    const int plane = line / down.output;
    const int x = corner.row % across.output * across.stride - across.pad;
    const int y = line % down.output * down.stride - down.pad;
    const int tap_line = tap / across.size;
    const int x_shift = tap % across.size * across.dilation;
    if (a_.window_axes == 2) {
      tma::load_im2col_async(shared_.stage(a_, stage), a_.left, {channel_of(step), x, y, plane},
                             shared_.filled[stage], x_shift, tap_line * down.dilation);
      return;
    }
    const GemmAxis& deep = a_.shape.axes[0];
    const int z = plane % deep.output * deep.stride - deep.pad;
    tma::load_im2col_async(shared_.stage(a_, stage), a_.left,
                           {channel_of(step), x, y, z, plane / deep.output}, shared_.filled[stage],
                           x_shift, tap_line % down.size * down.dilation,
                           tap_line / down.size * deep.dilation);
  }

  const HopperGemmArguments& a_;
  Shared& shared_;
  Share share_;
  uint64 streaming_;
};

}  // namespace tenon::cuda
