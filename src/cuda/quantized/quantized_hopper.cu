// Matmuls and convolutions of int8, uint8 or float8 on Hopper, by the main loop of
// hopper_pipeline.cuh.
//
// TMA deals the filters of each COLUMN_GROUP out so that the sums that wgmma gives a thread are
// neighbouring columns, 16 bytes of results. Those go from registers straight to memory.
//
// Raw values are multiplied, and TMA pads with 0 and not with the zero u. So
//
//     sum (x - u) w = sum x w - u (sum w - the sums of the taps that lie in the padding)
//
// The tensor cores cut each float8 product off at the 14th bit of its sum, which over a K of 1024
// can lose 2% of it. So each step's sums are promoted to float32.

#include "cuda/gemm/hopper_pipeline.cuh"
#include "cuda/quantized/requantize.cuh"
#include "cuda/tiles/copies.cuh"

namespace tenon::cuda {

constexpr int group_columns = COLUMN_GROUP;
constexpr int groups = tile_columns / group_columns;
/// A thread's, in each group.
constexpr int own_columns = group_columns / 4;
constexpr int own_quads = own_columns / finished_filters;
constexpr bool multiplies_floats = same<Element, float8e4m3fn>;

using Sum = SUM;
using Row = Stretch<own_columns>;

struct alignas(1024) Shared {
  QuadFactors factors[tile_rows / 64][tile_columns / finished_filters];
  Stages stages;
};
static_assert(sizeof(Shared) - quantized_hopper_fixed_bytes(tile_rows, tile_columns) < 1024);

class Consumer {
 public:
  __device__ Consumer(const HopperTiles& a, const QuantizedArguments& q, Shared& shared, int warp)
      : a_(a), q_(q), shared_(shared), warp_(warp), multiplier_(a, shared, warp) {}

  __device__ __forceinline__ void run() {
    const Share share(a_);
    pdl_wait_then_launch();
    const int zero = multiplies_floats ? 0 : input_zero_point_at(q_.input_zero_point);
    int known_column = -1;
    for (int tile = share.first_tile; tile < share.tiles; tile += share.tile_stride) {
      corner_ = corner_of(a_, tile);
      if (corner_.column != known_column) {
        load_factors(zero);
        known_column = corner_.column;
      }
      if constexpr (has_residual) {
        prefetch_residual(tile == share.first_tile ? tile : -1);
        prefetch_residual(tile + share.tile_stride < share.tiles ? tile + share.tile_stride : -1);
      }
      multiply(sums_, share.steps);
      if constexpr (!multiplies_floats) {
        if (zero != 0 && a_.window_axes != 0) {
          add_padding(sums_, zero);
        }
      }
      finish();
    }
  }

 private:
  /// How many groups' residual is on its way at a time.
  static constexpr int held_groups =
      RESIDENT == 1 && sizeof(Residual) <= sizeof(Result) && groups > 1 ? 2 : 1;

  __device__ int row(int half) const {
    return corner_.row + warp_ * warp_rows + fragment_row(half);
  }

  /// The thread's first in a group, within the tile.
  __device__ static int column(int group) {
    return group * group_columns + lane() % 4 * own_columns;
  }

  /// Where the sum of one of its columns in a group is.
  __device__ static constexpr int place(int group, int half, int own) {
    return group * 2 * own_columns + own / 2 * 4 + half * 2 + own % 2;
  }

  __device__ Row stretch(int group, int half) const {
    return {q_, row(half), corner_.column + column(group)};
  }

  __device__ void load_factors(int zero) const {
    barrier_sync(1 + warp_ / 4, warpgroup_threads);
    for (int own = threadIdx.x % warpgroup_threads; own < tile_columns; own += warpgroup_threads) {
      const int filter = min(corner_.column + own, q_.filters - 1);
      Factors factors = Factors::of(q_, filter);
      factors.sum_bias -= static_cast<unsigned>(zero) * q_.weight_sums[filter];
      shared_.factors[warp_ / 4][own / finished_filters].set(own % finished_filters, factors);
    }
    barrier_sync(1 + warp_ / 4, warpgroup_threads);
  }

  /// Brings this warp's rows of a tile into the L2 cache, unless `tile` is -1.
  __device__ void prefetch_residual(int tile) const {
    constexpr int line_columns = 128 / sizeof(Residual);
    if (tile < 0) {
      return;
    }
    const TileCorner corner = corner_of(a_, tile);
    const Index pixel = corner.row + warp_ * warp_rows + lane() / 2;
    for (int own = lane() % 2 * line_columns; own < tile_columns; own += 2 * line_columns) {
      if (pixel < q_.pixels && corner.column + own < q_.filters) {
        prefetch_to_l2(static_cast<const Residual*>(q_.residual) + pixel * q_.filters +
                       corner.column + own);
      }
    }
  }

  __device__ __forceinline__ void load_residual(int group) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      residuals_[group % held_groups][half] = stretch(group, half).load_residual();
    }
  }

  __device__ __forceinline__ void start_residuals() {
#pragma unroll
    for (int group = 0; group < held_groups; ++group) {
      load_residual(group);
    }
  }

  template <typename Own>
  __device__ __forceinline__ void multiply(Sums<tile_columns, Own>& sums, int steps) {
    if constexpr (same<Own, float>) {
      // Promoting leaves no registers for the residual.
      multiplier_.run_promoting(sums, steps);
      start_residuals();
    } else {
      start_residuals();
      multiplier_.run(sums, steps, [](int /*step*/) {});
    }
  }

  template <typename Integer>
  __device__ __forceinline__ void add_padding(Sums<tile_columns, Integer>& sums, int zero) const {
    int corners[2][max_gemm_axes];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      int rest = row(half);
#pragma unroll
      for (int axis = max_gemm_axes - 1; axis >= 0; --axis) {
        const GemmAxis& along = a_.shape.axes[axis];
        corners[half][axis] = rest % along.output * along.stride - along.pad;
        rest = rest / along.output;
      }
    }
    const int pitch = (q_.filters + packed_filters - 1) / packed_filters * packed_filters;
#pragma unroll 1
    for (int tap = 0; tap < a_.shape.taps; ++tap) {
      unsigned zeros[2] = {};
      int rest = tap;
#pragma unroll
      for (int axis = max_gemm_axes - 1; axis >= 0; --axis) {
        const GemmAxis& along = a_.shape.axes[axis];
        for (int half = 0; half < 2; ++half) {
          const unsigned at = corners[half][axis] + rest % along.size * along.dilation;
          zeros[half] = at < along.input ? zeros[half] : zero;
        }
        rest = rest / along.size;
      }
      if ((zeros[0] | zeros[1]) != 0) {
        add_tap(sums, q_.weight_sums + Index{tap + 1} * pitch, pitch, zeros);
      }
    }
    __syncwarp();
  }

  template <typename Integer>
  __device__ __forceinline__ void add_tap(Sums<tile_columns, Integer>& sums, const int* tap_sums,
                                          int pitch, const unsigned (&zeros)[2]) const {
#pragma unroll
    for (int group = 0; group < groups; ++group) {
      const int first = corner_.column + column(group);
      const auto totals = load_if<Lanes<unsigned, own_columns>>(first < pitch, tap_sums + first);
#pragma unroll
      for (int i = 0; i < 2 * own_columns; ++i) {
        sums.values[place(group, i % 2, i / 2)] += zeros[i % 2] * totals.at[i / 2];
      }
    }
  }

  __device__ __forceinline__ void finish() {
#pragma unroll
    for (int group = 0; group < groups; ++group) {
      Row::Of<Result> results[2];
#pragma unroll
      for (int quad = 0; quad < own_quads; ++quad) {
        const QuadFactors factors =
            shared_.factors[warp_ / 4][column(group) / finished_filters + quad];
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          Quad<decltype(Sum() + 0U)> sums;
          for_each_of_quad([&](int index) {
            sums.values[index] = sums_.values[place(group, half, quad * finished_filters + index)];
          });
          results[half].quads[quad] = requantize(q_.finish, sums, factors,
                                                 residuals_[group % held_groups][half].quads[quad]);
        }
      }
      if (group + held_groups < groups) {
        load_residual(group + held_groups);
      }
      stretch(group, 0).store(results[0]);
      stretch(group, 1).store(results[1]);
    }
  }

  const HopperTiles& a_;
  const QuantizedArguments& q_;
  Shared& shared_;
  int warp_;
  Multiplier<Shared> multiplier_;
  TileCorner corner_ = {};
  Row::Of<Residual> residuals_[held_groups][2] = {};
  Sums<tile_columns, Sum> sums_ = {};
};

extern "C" __global__ void __launch_bounds__(consumer_threads + loader_threads, RESIDENT)
    multiply_quantized(const __grid_constant__ HopperTiles a,
                       const __grid_constant__ QuantizedArguments q) {
  run_pipeline<Shared, false>(
      a, [](Shared& /*shared*/) {}, [] {},
      [&](Shared& shared, int warp) { Consumer(a, q, shared, warp).run(); });
}

}  // namespace tenon::cuda
