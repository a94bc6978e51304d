// Matmuls and convolutions of 8-bit values on tensor cores, as an implicit GEMM of [pixels, taps
// x channels] by the filters. Steps of K go through a ring of stages in shared memory.
//
// The raw values are multiplied, and the zeros are taken out afterwards:
//
//     sum (x - u)(w - v) = sum x w - u sum w - v sum (x - u)
//
// Whatever is padding, of the image or of K, holds u and so adds nothing.
//
// The module defines TURING as 1 to do with what sm_75 has.

#include "cuda/quantized/requantize.cuh"
#include "cuda/tiles/copies.cuh"
#include "cuda/tiles/mma.cuh"

namespace tenon::cuda {

constexpr bool is_turing = TURING;
constexpr int step_vectors = quant_step_bytes / quant_vector_bytes;

/// Vectors trade places so that any eight rows that ldmatrix reads lie in different banks.
__device__ __forceinline__ int place_of(int row, int vector) {
  return row * quant_step_bytes + (vector ^ row / 2 % step_vectors) * quant_vector_bytes;
}

__device__ __forceinline__ void fetch_vector(unsigned target, const void* source) {
  if constexpr (is_turing) {
    store_shared(target, static_cast<const Quad<unsigned>*>(source)->values);
  } else {
    cp_async_line(target, source);
  }
}

/// The same value, but the compiler keeps it in a register instead of working it out anew in every
/// step.
__device__ __forceinline__ unsigned kept(unsigned value) {
  return __shfl_sync(whole_warp, value, lane());
}

__device__ __forceinline__ void end_stage() {
  if constexpr (!is_turing) {
    cp_async_commit();
  }
}

/// Waits until the whole block has all but the newest `Pending` stages.
template <int Pending>
__device__ __forceinline__ void await_stages() {
  if constexpr (!is_turing) {
    cp_async_wait<Pending>();
  }
  __syncthreads();
}

/// A thread's part in filling the stages: one vector of a few rows of each operand. Rows beyond the
/// last repeat it. It walks through the taps like an odometer, so a step divides nothing.
template <const QuantizedTile& Tile>
class Loader {
 public:
  __device__ __forceinline__ Loader(const QuantizedArguments& a, unsigned shared, Index first_pixel,
                                    int first_filter)
      : a_(a) {
    const int row = threadIdx.x / step_vectors;
    const int vector = threadIdx.x % step_vectors;
    target_ = kept(shared + place_of(row, vector));
#pragma unroll
    for (int pass = 0; pass < pixel_passes; ++pass) {
      corners_[pass] = {a, min(first_pixel + row + pass * pass_rows, a.pixels - 1)};
      pixels_[pass] = static_cast<const char*>(a.input) + corners_[pass].offset;
    }
#pragma unroll
    for (int pass = 0; pass < filter_passes; ++pass) {
      const Index filter = min(first_filter + row + pass * pass_rows, a.filters - 1);
      filters_[pass] =
          a.weights + filter * a.steps * quant_step_bytes + vector * quant_vector_bytes;
    }
    find_inside();
    advance(vector * quant_vector_bytes);
  }

  /// `stage` is its offset in shared memory, and `zeros` has the zero in each byte.
  __device__ __forceinline__ void load_next(unsigned stage, unsigned zeros) {
    const unsigned target = target_ + stage;
#pragma unroll
    for (int pass = 0; pass < filter_passes; ++pass) {
      fetch_vector(target + (Tile.rows + pass * pass_rows) * quant_step_bytes, filters_[pass]);
      filters_[pass] += quant_step_bytes;
    }
#pragma unroll
    for (int pass = 0; pass < pixel_passes; ++pass) {
      if (is_inside_[pass]) {
        fetch_vector(target + pass * pass_rows * quant_step_bytes, pixels_[pass]);
      } else {
        store_shared(target + pass * pass_rows * quant_step_bytes, {zeros, zeros, zeros, zeros});
      }
    }
    advance(quant_step_bytes);
  }

 private:
  static constexpr int pass_rows = Tile.threads() / step_vectors;
  static constexpr int pixel_passes = Tile.rows / pass_rows;
  static constexpr int filter_passes = Tile.columns / pass_rows;

  __device__ __forceinline__ const QuantizedAxis& along(int axis) const {
    return a_.axes[max_window_axes - tiled_quant_axes + axis];
  }

  __device__ __forceinline__ void advance(int bytes) {
    Index distance = bytes;
    channel_ += bytes;
    if (channel_ >= a_.channels) {
#pragma unroll 1
      for (; channel_ >= a_.channels; channel_ -= a_.channels) {
        next_tap<tiled_quant_axes - 1>(distance);
      }
      find_inside();
    }
#pragma unroll
    for (int pass = 0; pass < pixel_passes; ++pass) {
      pixels_[pass] += distance;
    }
  }

  template <int Axis>
  __device__ __forceinline__ void next_tap(Index& distance) {
    distance += along(Axis).jump;
    reaches_[Axis] += along(Axis).dilation;
    if constexpr (Axis > 0) {
      if (reaches_[Axis] == along(Axis).end) {
        reaches_[Axis] = 0;
        next_tap<Axis - 1>(distance);
      }
    }
  }

  __device__ __forceinline__ void find_inside() {
#pragma unroll
    for (int pass = 0; pass < pixel_passes; ++pass) {
      is_inside_[pass] = reaches_[0] < along(0).end;
#pragma unroll
      for (int axis = 0; axis < tiled_quant_axes; ++axis) {
        is_inside_[pass] &= corners_[pass].coordinates[axis] + reaches_[axis] < along(axis).input;
      }
    }
  }

  const QuantizedArguments& a_;
  unsigned target_;
  Corner<tiled_quant_axes> corners_[pixel_passes];
  const char* pixels_[pixel_passes];
  bool is_inside_[pixel_passes];
  const signed char* filters_[filter_passes];
  int channel_ = 0;
  /// From the window's corner to the tap.
  unsigned reaches_[tiled_quant_axes] = {};
};

/// A warp's part of the tile.
template <const QuantizedTile& Tile>
class WarpSums {
 public:
  __device__ __forceinline__ explicit WarpSums(unsigned shared)
      : quants_(kept(shared + place_of(first_row() + lane() % 16, lane() / 16))),
        weights_(kept(shared + place_of(Tile.rows + first_column() + lane() % 8 + lane() / 16 * 8,
                                        lane() / 8 % 2))) {}

  __device__ __forceinline__ void multiply(unsigned stage) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      unsigned weights[across / 2][4];
      unsigned quants[down][4];
#pragma unroll
      for (int pair = 0; pair < across / 2; ++pair) {
        ldmatrix(weights[pair], in_half(weights_ + stage, half) + pair * block_bytes);
      }
#pragma unroll
      for (int block = 0; block < down; ++block) {
        ldmatrix(quants[block], in_half(quants_ + stage, half) + block * block_bytes);
      }
#pragma unroll
      for (int block = 0; block < down; ++block) {
#pragma unroll
        for (int column = 0; column < across; ++column) {
          mma_bytes<Element, is_turing>(sums_[block][column], quants[block],
                                        weights[column / 2] + column % 2 * 2);
        }
      }
    }
  }

  /// The sum of a row's quantised values is its product with ones. Each warp across the tile takes
  /// 16 rows.
  __device__ __forceinline__ void sum_rows(unsigned stage) {
    const unsigned ones[2] = {0x01010101, 0x01010101};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      unsigned quants[4];
      ldmatrix(quants, in_half(quants_ + stage, half) + warp() % warps_across * block_bytes);
      mma_bytes<Element, is_turing>(row_sums_, quants, ones);
    }
  }

  /// Each row is followed by the sum of its quantised values.
  __device__ __forceinline__ void share(int* shared) const {
    struct alignas(8) Two {
      int first;
      int second;
    };
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      int* row = shared + (first_row() + 8 * half + lane() / 4) * Tile.sum_pitch();
#pragma unroll
      for (int block = 0; block < down; ++block) {
#pragma unroll
        for (int column = 0; column < across; ++column) {
          const int* sums = sums_[block][column] + 2 * half;
          int* target = row + 16 * block * Tile.sum_pitch() + first_column() + 8 * column;
          reinterpret_cast<Two*>(target)[lane() % 4] = {sums[0], sums[1]};
        }
      }
      if (lane() % 4 == 0) {
        row[warp() % warps_across * 16 * Tile.sum_pitch() + Tile.columns] = row_sums_[2 * half];
      }
    }
  }

 private:
  static constexpr int down = Tile.warp_rows / 16;
  static constexpr int across = Tile.warp_columns / 8;
  static constexpr int warps_across = Tile.columns / Tile.warp_columns;
  static_assert(down == warps_across);
  static constexpr int block_bytes = 16 * quant_step_bytes;

  /// The place of the vector two further along its row, for the second half of a step.
  __device__ __forceinline__ static unsigned in_half(unsigned address, int half) {
    return address ^ half * 2 * quant_vector_bytes;
  }
  __device__ __forceinline__ static int warp() { return threadIdx.x / warp_threads; }
  __device__ __forceinline__ static int first_row() {
    return warp() / warps_across * Tile.warp_rows;
  }
  __device__ __forceinline__ static int first_column() {
    return warp() % warps_across * Tile.warp_columns;
  }

  unsigned quants_;
  unsigned weights_;
  int sums_[down][across][4] = {};
  int row_sums_[4] = {};
};

/// A thread keeps its filters, and goes down the rows a few at a time.
template <const QuantizedTile& Tile>
__device__ __forceinline__ void finish_tile(const QuantizedArguments& a, const int* shared,
                                            Index first_pixel, int first_filter, unsigned zero) {
  constexpr int row_threads = Tile.columns / finished_filters;
  constexpr int pass_rows = Tile.threads() / row_threads;
  constexpr int together = 4;
  const int column = threadIdx.x % row_threads * finished_filters;
  if (first_filter + column >= a.filters) {
    return;
  }
  Finisher finisher(a, first_filter + column);
  const int k_size = a.steps * quant_step_bytes;
  finisher.expect_raw_sums(k_size, zero);
  const int rows = min(a.pixels - first_pixel, Index{Tile.rows});
#pragma unroll 1
  for (int first = threadIdx.x / row_threads; first < rows; first += together * pass_rows) {
    Quad<Residual> residuals[together];
#pragma unroll
    for (int pass = 0; pass < together; ++pass) {
      residuals[pass] =
          finisher.load_residual(first_pixel + min(first + pass * pass_rows, rows - 1));
    }
#pragma unroll
    for (int pass = 0; pass < together; ++pass) {
      const int row = first + pass * pass_rows;
      if (row < rows) {
        const int* own = shared + row * Tile.sum_pitch();
        Quad<unsigned> sums = *reinterpret_cast<const Quad<unsigned>*>(own + column);
        if (a.weight_zeros != nullptr) {
          for_each_of_quad([&](int index) {
            sums.values[index] -= finisher.weight_zeros[index] * own[Tile.columns];
          });
        }
        finisher.finish(first_pixel + row, sums, residuals[pass]);
      }
    }
  }
}

template <const QuantizedTile& Tile>
__device__ __forceinline__ void multiply_tile(const QuantizedArguments& a) {
  extern __shared__ __align__(128) char shared[];
  constexpr int ahead = QuantizedTile::stages - 1;
  const Index first_pixel = Index{static_cast<int>(blockIdx.x) / a.column_tiles} * Tile.rows;
  const int first_filter = static_cast<int>(blockIdx.x) % a.column_tiles * Tile.columns;
  const auto start = static_cast<unsigned>(__cvta_generic_to_shared(shared));
  Loader<Tile> loader(a, start, first_pixel, first_filter);
  WarpSums<Tile> sums(start);
  const auto stage_of = [&](unsigned step) {
    return step % QuantizedTile::stages * Tile.stage_bytes();
  };
  pdl_wait_then_launch();
  const int zero = input_zero_point_at(a.input_zero_point);
  const unsigned zeros = __byte_perm(zero, 0, 0);
  const auto load = [&](int step) {
    if (step < a.steps) {
      loader.load_next(stage_of(step), zeros);
    }
    end_stage();
  };
#pragma unroll 1
  for (int step = 0; step < ahead; ++step) {
    load(step);
  }
#pragma unroll 1
  for (int step = 0; step < a.steps; ++step) {
    await_stages<ahead - 1>();
    sums.multiply(stage_of(step));
    load(step + ahead);
    if (a.weight_zeros != nullptr) {
      sums.sum_rows(stage_of(step));
    }
  }
  await_stages<0>();
  sums.share(reinterpret_cast<int*>(shared));
  __syncthreads();
  finish_tile<Tile>(a, reinterpret_cast<const int*>(shared), first_pixel, first_filter, zero);
}

extern "C" __global__ void __launch_bounds__(large_quant_tile.threads(), 2)
    multiply_large(const __grid_constant__ QuantizedArguments a) {
  multiply_tile<large_quant_tile>(a);
}

extern "C" __global__ void __launch_bounds__(narrow_quant_tile.threads(), 3)
    multiply_narrow(const __grid_constant__ QuantizedArguments a) {
  multiply_tile<narrow_quant_tile>(a);
}

extern "C" __global__ void __launch_bounds__(small_quant_tile.threads())
    multiply_small(const __grid_constant__ QuantizedArguments a) {
  multiply_tile<small_quant_tile>(a);
}

}  // namespace tenon::cuda
