// Matmuls and convolutions of 8-bit codes on tensor cores, as an implicit product of [pixels, taps
// x channels] by the filters. Steps of the depth go through a ring of stages in shared memory.
//
// The raw codes are multiplied, and the zeros are taken out afterwards:
//
//     sum (x - u)(w - v) = sum x w - u sum w - v sum (x - u)
//
// Whatever is padding, of the image or of the depth, holds u and so adds nothing.
//
// The module defines CODE_TYPE as "s8" or "u8", and TURING as 1 to do with what sm_75 has.

#include "quantized_finish.cuh"

namespace tenon::cuda {

constexpr int step_vectors = code_step_bytes / code_vector_bytes;

/// Vectors trade places so that any eight rows that ldmatrix reads lie in different banks.
__device__ __forceinline__ int place_of(int row, int vector) {
  return row * code_step_bytes + (vector ^ row / 2 % step_vectors) * code_vector_bytes;
}

__device__ __forceinline__ void fetch_vector(char* target, const void* source) {
#if TURING
  *reinterpret_cast<Quad<unsigned>*>(target) = *static_cast<const Quad<unsigned>*>(source);
#else
  const auto address = static_cast<unsigned>(__cvta_generic_to_shared(target));
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(address), "l"(source)
               : "memory");
#endif
}

__device__ __forceinline__ void end_stage() {
#if !TURING
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits until the whole block has all but the newest `Pending` stages.
template <int Pending>
__device__ __forceinline__ void await_stages() {
#if !TURING
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
  __syncthreads();
}

__device__ __forceinline__ void load_matrices(unsigned (&words)[4], const char* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(row)))
               : "memory");
}

/// sums += 16x32 codes by 32x8 weights.
__device__ __forceinline__ void multiply_codes(int (&sums)[4], const unsigned (&codes)[4],
                                               const unsigned* weights) {
#if TURING
#pragma unroll
  for (int part = 0; part < 4; ++part) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32." CODE_TYPE ".s8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+r"(sums[part % 2 * 2]), "+r"(sums[part % 2 * 2 + 1])
        : "r"(codes[part]), "r"(weights[part / 2]));
  }
#else
  asm("mma.sync.aligned.m16n8k32.row.col.s32." CODE_TYPE
      ".s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(codes[0]), "r"(codes[1]), "r"(codes[2]), "r"(codes[3]), "r"(weights[0]),
        "r"(weights[1]));
#endif
}

/// A thread's part in filling the stages: one vector of a few rows of each operand. Rows beyond the
/// last repeat it.
template <const CodeTile& Tile>
class Loader {
 public:
  __device__ __forceinline__ Loader(const QuantizedArguments& a, Index first_pixel,
                                    int first_filter)
      : a_(a) {
#pragma unroll
    for (int pass = 0; pass < pixel_passes; ++pass) {
      corners_[pass] = {a, min(first_pixel + row_of(pass), a.pixels - 1)};
    }
#pragma unroll
    for (int pass = 0; pass < filter_passes; ++pass) {
      const Index filter = min(first_filter + row_of(pass), a.filters - 1);
      filters_[pass] = a.weights + filter * a.steps * code_step_bytes;
    }
  }

  __device__ __forceinline__ void load(char* stage, int step, int zero) const {
    const int own = threadIdx.x % step_vectors;
    const int vector = step * step_vectors + own;
    int tap = vector / a_.tap_vectors;
    const bool is_in_depth = tap < a_.taps;
    Index offset = (vector - tap * a_.tap_vectors.value) * code_vector_bytes;
    Index stride = a_.channels;
    int distances[tiled_code_axes];
#pragma unroll
    for (int axis = tiled_code_axes - 1; axis >= 0; --axis) {
      distances[axis] = tap % along(axis).size * along(axis).dilation;
      tap = tap / along(axis).size;
      offset += distances[axis] * stride;
      stride *= along(axis).input;
    }
#pragma unroll
    for (int pass = 0; pass < pixel_passes; ++pass) {
      bool is_inside = is_in_depth;
#pragma unroll
      for (int axis = 0; axis < tiled_code_axes; ++axis) {
        const unsigned coordinate = corners_[pass].coordinates[axis] + distances[axis];
        is_inside &= coordinate < along(axis).input;
      }
      char* target = stage + place_of(row_of(pass), own);
      if (is_inside) {
        fetch_vector(target, static_cast<const char*>(a_.input) + corners_[pass].offset + offset);
      } else {
        const unsigned word = __byte_perm(zero, 0, 0);
        *reinterpret_cast<Quad<unsigned>*>(target) = {{word, word, word, word}};
      }
    }
#pragma unroll
    for (int pass = 0; pass < filter_passes; ++pass) {
      fetch_vector(stage + place_of(Tile.rows + row_of(pass), own),
                   filters_[pass] + vector * code_vector_bytes);
    }
  }

 private:
  static constexpr int pass_rows = Tile.threads() / step_vectors;
  static constexpr int pixel_passes = Tile.rows / pass_rows;
  static constexpr int filter_passes = Tile.columns / pass_rows;

  __device__ __forceinline__ static int row_of(int pass) {
    return pass * pass_rows + threadIdx.x / step_vectors;
  }

  __device__ __forceinline__ const CodeAxis& along(int axis) const {
    return a_.axes[max_window_axes - tiled_code_axes + axis];
  }

  const QuantizedArguments& a_;
  Corner<tiled_code_axes> corners_[pixel_passes];
  const signed char* filters_[filter_passes];
};

/// A warp's part of the tile.
template <const CodeTile& Tile>
class WarpSums {
 public:
  /// The sum of each row's codes is a product with ones. Each warp across the tile takes a share.
  __device__ __forceinline__ void multiply(const char* stage, bool sums_rows) {
#pragma unroll
    for (int vector = 0; vector < step_vectors; vector += 2) {
      unsigned weights[across / 2][4];
#pragma unroll
      for (int pair = 0; pair < across / 2; ++pair) {
        const int row = Tile.rows + first_column() + 16 * pair + lane() % 8 + lane() / 16 * 8;
        load_matrices(weights[pair], stage + place_of(row, vector + lane() / 8 % 2));
      }
#pragma unroll
      for (int block = 0; block < down; ++block) {
        unsigned codes[4];
        const int row = first_row() + 16 * block + lane() % 16;
        load_matrices(codes, stage + place_of(row, vector + lane() / 16));
#pragma unroll
        for (int column = 0; column < across; ++column) {
          multiply_codes(sums_[block][column], codes, weights[column / 2] + column % 2 * 2);
        }
        if (sums_rows && block == warp() % warps_across) {
          const unsigned ones[2] = {0x01010101, 0x01010101};
          multiply_codes(row_sums_, codes, ones);
        }
      }
    }
  }

  /// Each row is followed by the sum of its codes.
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

  __device__ __forceinline__ static int warp() { return threadIdx.x / warp_threads; }
  __device__ __forceinline__ static int first_row() {
    return warp() / warps_across * Tile.warp_rows;
  }
  __device__ __forceinline__ static int first_column() {
    return warp() % warps_across * Tile.warp_columns;
  }

  int sums_[down][across][4] = {};
  int row_sums_[4] = {};
};

/// A thread keeps its filters, and goes down the rows a few at a time.
template <const CodeTile& Tile>
__device__ __forceinline__ void finish_tile(const QuantizedArguments& a, const int* shared,
                                            Index first_pixel, int first_filter, unsigned zero) {
  constexpr int row_threads = Tile.columns / finished_filters;
  constexpr int pass_rows = Tile.threads() / row_threads;
  constexpr int together = 4;
  const int column = threadIdx.x % row_threads * finished_filters;
  if (first_filter + column >= a.filters) {
    return;
  }
  const Finisher finisher(a, first_filter + column);
  const unsigned depth = a.steps * code_step_bytes;
  const auto* weight_sums = reinterpret_cast<const unsigned*>(a.weights + Index{a.filters} * depth);
  unsigned offsets[finished_filters];
  Finisher::for_each([&](int index) {
    offsets[index] =
        zero * (finisher.weight_zeros[index] * depth - weight_sums[finisher.filter(index)]);
  });
  const int rows = min(a.pixels - first_pixel, Index{Tile.rows});
#pragma unroll 1
  for (int first = threadIdx.x / row_threads; first < rows; first += together * pass_rows) {
    Quad<unsigned> residuals[together];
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
        Finisher::for_each([&](int index) {
          sums.values[index] += offsets[index] - finisher.weight_zeros[index] * own[Tile.columns];
        });
        finisher.finish(first_pixel + row, sums, residuals[pass]);
      }
    }
  }
}

template <const CodeTile& Tile>
__device__ __forceinline__ void multiply_tile(const QuantizedArguments& a) {
  extern __shared__ __align__(128) char shared[];
  constexpr int ahead = CodeTile::stages - 1;
  const Index first_pixel = Index{static_cast<int>(blockIdx.x) / a.column_tiles} * Tile.rows;
  const int first_filter = static_cast<int>(blockIdx.x) % a.column_tiles * Tile.columns;
  const Loader<Tile> loader(a, first_pixel, first_filter);
  const auto stage_of = [&](unsigned step) {
    return shared + step % CodeTile::stages * Tile.stage_bytes();
  };
  await_earlier_kernels();
  const int zero = code_zero_at(a.code_zero);
  WarpSums<Tile> sums;
#pragma unroll 1
  for (int step = -ahead; step < a.steps; ++step) {
    if (step >= 0) {
      await_stages<ahead - 1>();
    }
    if (step + ahead < a.steps) {
      loader.load(stage_of(step + ahead), step + ahead, zero);
    }
    end_stage();
    if (step >= 0) {
      sums.multiply(stage_of(step), a.weight_zeros != nullptr);
    }
  }
  await_stages<0>();
  sums.share(reinterpret_cast<int*>(shared));
  __syncthreads();
  finish_tile<Tile>(a, reinterpret_cast<const int*>(shared), first_pixel, first_filter, zero);
}

extern "C" __global__ void __launch_bounds__(large_code_tile.threads(), 2)
    multiply_large(const __grid_constant__ QuantizedArguments a) {
  multiply_tile<large_code_tile>(a);
}

extern "C" __global__ void __launch_bounds__(narrow_code_tile.threads(), 3)
    multiply_narrow(const __grid_constant__ QuantizedArguments a) {
  multiply_tile<narrow_code_tile>(a);
}

extern "C" __global__ void __launch_bounds__(small_code_tile.threads())
    multiply_small(const __grid_constant__ QuantizedArguments a) {
  multiply_tile<small_code_tile>(a);
}

/// Makes each pixel whole, aligned vectors. A thread writes one.
extern "C" __global__ void pad_channels(const __grid_constant__ PadChannelsArguments a) {
  struct alignas(code_vector_bytes) Vector {
    Element codes[code_vector_bytes];
  };
  await_earlier_kernels();
  const Element zero = code_zero_at(a.code_zero);
  for (Index item = thread_index(); item < a.pixels * a.vectors; item += thread_count()) {
    const Index pixel = item / a.vectors;
    const int first = (item - pixel * a.vectors) * code_vector_bytes;
    const Element* source = static_cast<const Element*>(a.input) + pixel * a.channels + first;
    Vector vector;
#pragma unroll
    for (int index = 0; index < code_vector_bytes; ++index) {
      vector.codes[index] = first + index < a.channels ? source[index] : zero;
    }
    static_cast<Vector*>(a.output)[item] = vector;
  }
}

}  // namespace tenon::cuda
