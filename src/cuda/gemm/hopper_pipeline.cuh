#pragma once

// The main loop of the GEMMs on Hopper. A block takes tiles of ROWS by COLUMNS, one after another.
// One thread keeps a ring of stages full with TMA, STEP_BYTES of K a step, and a warpgroup
// multiplies each 64 rows.

#include "cuda/gemm/gemm_parameters.h"
#include "cuda/tiles/tma.cuh"
#include "cuda/tiles/wgmma.cuh"

namespace tenon::cuda {

constexpr int tile_rows = ROWS;
constexpr int tile_columns = COLUMNS;
constexpr int consumer_warps = tile_rows / warp_rows;
constexpr int consumer_threads = consumer_warps * warp_threads;
constexpr int loader_threads = LOADER_THREADS;
constexpr int step_bytes = STEP_BYTES;
constexpr int step_elements = step_bytes / sizeof(Element);

/// Every warp calls it once, as it takes up its part.
template <bool Consumes>
__device__ __forceinline__ void share_registers() {
  if constexpr (loader_threads == warpgroup_threads) {
    set_register_count<Consumes ? 232 : 40, Consumes>();
  }
}

/// A stage has the left tile and then the right one. Where the left is cut short, wgmma reads on
/// into the right, for rows that are never stored.
__device__ inline int left_bytes(const HopperTiles& a) {
  return a.loaded_rows * step_bytes;
}

__device__ inline int stage_bytes(const HopperTiles& a) {
  return left_bytes(a) + tile_columns * step_bytes;
}

/// The barriers of the ring of stages.
struct Stages {
  Barrier filled[max_hopper_stages];
  Barrier emptied[max_hopper_stages];

  /// For a whole warp.
  __device__ void initialize(const HopperTiles& a) {
    if (lane() < a.stages) {
      filled[lane()].initialize(1);
      emptied[lane()].initialize(consumer_warps);
    }
  }
};

/// The stages follow a kernel's own part of shared memory, which has their barriers.
template <typename Shared>
__device__ unsigned stage_address(const HopperTiles& a, const Shared& shared, int index) {
  return shared_address(&shared + 1) + index * stage_bytes(a);
}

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

  __device__ explicit Share(const HopperTiles& a)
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
__device__ inline TileCorner corner_of(const HopperTiles& a, unsigned tile) {
  const unsigned band_rows = a.band_rows;
  const unsigned band = tile / (band_rows * a.column_tiles);
  const unsigned within = tile - band * band_rows * a.column_tiles;
  const unsigned rows = min(band_rows, a.row_tiles - band * band_rows);
  return {static_cast<int>((band * band_rows + within % rows) * tile_rows),
          static_cast<int>(within / rows * tile_columns)};
}

template <typename Shared>
class Loader {
 public:
  __device__ Loader(const HopperTiles& a, Shared& shared)
      : a_(a), shared_(shared), share_(a), streaming_(l2_policy<true>()) {}

  /// If the weights never change, the first ones come while the kernel before this one still runs.
  __device__ void run() {
    const int early_steps = a_.has_fresh_weights ? 0 : min(a_.stages, share_.steps);
    const TileCorner first = corner_of(a_, share_.first_tile);
    for (int step = 0; step < early_steps; ++step) {
      shared_.stages.filled[step].arrive_expecting(stage_bytes(a_));
      start_right(step, first, share_.first_step + step);
    }
    pdl_wait_then_launch();

    Turn turn;
    for (int tile = share_.first_tile; tile < share_.tiles; tile += share_.tile_stride) {
      const TileCorner corner = corner_of(a_, tile);
      for (int step = 0; step < share_.steps; ++step) {
        if (tile != share_.first_tile || step >= early_steps) {
          shared_.stages.emptied[turn.stage].await(turn.phase - 1);
          shared_.stages.filled[turn.stage].arrive_expecting(stage_bytes(a_));
          start_right(turn.stage, corner, share_.first_step + step);
        }
        start_left(turn.stage, corner, share_.first_step + step);
        turn.advance(a_.stages);
      }
    }
  }

 private:
  __device__ int channel_of(int step) const { return step % a_.tap_steps * step_elements; }

  /// Quantised weights come in the order of quantized_hopper.cu.
  __device__ void start_right(int stage, TileCorner corner, int step) const {
    const unsigned target = stage_address(a_, shared_, stage) + left_bytes(a_);
    const int tap = step / a_.tap_steps;
    Barrier& done = shared_.stages.filled[stage];
#ifdef COLUMN_GROUP
    const int place = tap * a_.shape.channels.value + channel_of(step);
    tma::load_async(target, a_.right, {place, 0, 0, 0, corner.column / COLUMN_GROUP}, done);
#else
    tma::load_async(target, a_.right, {channel_of(step), tap, corner.column}, done, streaming_,
                    a_.streams_weights);
#endif
  }

  /// For a convolution, TMA walks from the first row's window through those after it.
  __device__ void start_left(int stage, TileCorner corner, int step) const {
    if (a_.window_axes == 0) {
      tma::load_async(stage_address(a_, shared_, stage), a_.left, {channel_of(step), corner.row},
                      shared_.stages.filled[stage]);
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
      tma::load_im2col_async(stage_address(a_, shared_, stage), a_.left,
                             {channel_of(step), x, y, plane}, shared_.stages.filled[stage], x_shift,
                             tap_line * down.dilation);
      return;
    }
    const GemmAxis& deep = a_.shape.axes[0];
    const int z = plane % deep.output * deep.stride - deep.pad;
    tma::load_im2col_async(
        stage_address(a_, shared_, stage), a_.left,
        {channel_of(step), x, y, z, plane / deep.output}, shared_.stages.filled[stage], x_shift,
        tap_line % down.size * down.dilation, tap_line / down.size * deep.dilation);
  }

  const HopperTiles& a_;
  Shared& shared_;
  Share share_;
  uint64 streaming_;
};

/// A consumer warp's walk around the ring.
template <typename Shared>
class Multiplier {
 public:
  __device__ Multiplier(const HopperTiles& a, Shared& shared, int warp)
      : a_(a), shared_(shared), warp_(warp) {}

  /// Takes a tile's steps, and calls before(step) ahead of each.
  template <typename Sum, typename Before>
  __device__ __forceinline__ void run(Sums<tile_columns, Sum>& sums, int steps, Before before) {
    int last_stage = 0;
    pin(sums);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      before(step);
      const int stage = start_step(sums, step > 0);
      wgmma_wait<steps_in_flight>();
      if (step >= steps_in_flight) {
        release(steps_in_flight == 0 ? stage : last_stage);
      }
      last_stage = stage;
    }
    wgmma_wait<0>(sums);
    if (steps_in_flight > 0) {
      release(last_stage);
    }
  }

  /// The same, but each step starts from 0, and is added in float32 while the next one runs.
  __device__ __forceinline__ void run_promoting(Sums<tile_columns>& sums, int steps) {
    Sums<tile_columns> parts[2] = {};
    sums = {};
    // The assembler overlaps nothing that is in flight where a loop turns.
    constexpr int burst = 4;
#pragma unroll 1
    for (; steps >= burst; steps -= burst) {
      int stage = start_step(parts[0], false);
#pragma unroll
      for (int step = 1; step < burst; ++step) {
        const int next = start_step(parts[step % 2], false);
        promote<1>(sums, parts[1 - step % 2], stage);
        stage = next;
      }
      promote<0>(sums, parts[1 - burst % 2], stage);
    }
#pragma unroll 1
    for (; steps > 0; --steps) {
      promote<0>(sums, parts[0], start_step(parts[0], false));
    }
  }

 private:
  /// A small step is over before the next could be started, so one stays in flight. The largest
  /// tile has too few stages to hold two, and its warpgroups hide each other's gaps.
  static constexpr int steps_in_flight = tile_columns < 256 ? 1 : 0;

  /// Returns its stage.
  template <typename Sum>
  __device__ __forceinline__ int start_step(Sums<tile_columns, Sum>& sums, bool adds) {
    const int stage = turn_.stage;
    const unsigned address = stage_address(a_, shared_, stage);
    const uint64 left = describe<step_bytes>(address + warp_ / 4 * 64 * step_bytes, 16);
    const uint64 right = describe<step_bytes>(address + left_bytes(a_), 16);
    shared_.stages.filled[stage].await(turn_.phase);
    wgmma_fence();
#pragma unroll
    for (int byte = 0; byte < step_bytes; byte += 32) {
      wgmma_shared<Element, tile_columns>(sums.values, left + byte / 16, right + byte / 16,
                                          adds || byte > 0);
    }
    wgmma_commit();
    turn_.advance(a_.stages);
    return stage;
  }

  template <int Pending>
  __device__ __forceinline__ void promote(Sums<tile_columns>& sums, Sums<tile_columns>& part,
                                          int stage) const {
    wgmma_wait<Pending>(part);
    release(stage);
#pragma unroll
    for (int i = 0; i < tile_columns / 2; ++i) {
      sums.values[i] += part.values[i];
    }
    pin(sums);
  }

  __device__ void release(int stage) const {
    if (lane() == 0) {
      shared_.stages.emptied[stage].arrive();
    }
  }

  const HopperTiles& a_;
  Shared& shared_;
  int warp_;
  Turn turn_;
};

/// A whole kernel. The loader's warp calls initialize(shared), for further barriers, while the
/// first thread calls prefetch(), for further maps. Each consumer warp then calls consume(shared,
/// warp).
template <typename Shared, bool CanSplit, typename Initialize, typename Prefetch, typename Consume>
__device__ __forceinline__ void run_pipeline(const HopperTiles& a, Initialize initialize,
                                             Prefetch prefetch, Consume consume) {
  extern __shared__ __align__(1024) unsigned char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  // By way of a shuffle, so that the compiler knows that the whole warp agrees.
  const int warp = __shfl_sync(whole_warp, threadIdx.x / warp_threads, 0);
  if (warp == consumer_warps) {
    shared.stages.initialize(a);
    initialize(shared);
    tma::fence();
  } else if (threadIdx.x == 0) {
    tma::prefetch(a.right);
    tma::prefetch(a.left);
    prefetch();
  }
  __syncthreads();
  if (warp < consumer_warps) {
    share_registers<true>();
    consume(shared, warp);
    return;
  }
  share_registers<false>();
  if (CanSplit && a.splits.value > 1) {
    cluster_arrive();
  }
  if (threadIdx.x == consumer_threads) {
    Loader<Shared>(a, shared).run();
  }
}

}  // namespace tenon::cuda
