// Convolution as an implicit matmul with mma.sync, for any GPU from sm_80 on. On Hopper it takes
// what neither TMA nor gemm_thin.cu can, such as large groups.
//
// A block has 128 pixels and COLUMNS filters, and each warp 32 by 64 of them. K runs over
// taps, then channels, 64 bytes a step. Threads gather it in pieces of PIECE_BYTES, none of which
// crosses a tap, straight into shared memory. No window is ever written out.

#include "cuda/gemm/epilogue.cuh"
#include "cuda/tiles/copies.cuh"
#include "cuda/tiles/lanes.cuh"
#include "cuda/tiles/mma.cuh"

namespace tenon::cuda {

constexpr int tile_columns = COLUMNS;
constexpr int threads = 2 * tile_columns;
constexpr int piece_elements = PIECE_BYTES / sizeof(Element);
constexpr int step_elements = warp_step_bytes / sizeof(Element);
constexpr int row_pieces = warp_step_bytes / PIECE_BYTES;
constexpr int rows_at_once = threads / row_pieces;
constexpr int own_rows = warp_tile_rows / rows_at_once;
constexpr int stage_bytes = (warp_tile_rows + tile_columns) * warp_row_pitch;
constexpr int warp_columns = 64;

/// One thread's share of the loads: one piece of every few rows.
class Loader {
 public:
  __device__ Loader(const AmpereGemmArguments& a, int first_row, int first_filter, int group)
      : shape_(a.shape),
        k_size_(a.shape.taps * a.shape.channels.value),
        pixel_stride_(static_cast<int>(a.pitches.input)),
        filters_left_(a.shape.columns - first_filter - own_row()) {
    filters_ = static_cast<const Element*>(a.filters) +
               (Index{group} * shape_.columns + first_filter + own_row()) * k_size_;
#pragma unroll
    for (int i = 0; i < own_rows; ++i) {
      // A row past the end repeats the last, and is not stored.
      int pixel = min(first_row + own_row() + i * rows_at_once, shape_.rows - 1);
#pragma unroll
      for (int axis = max_gemm_axes - 1; axis >= 0; --axis) {
        const GemmAxis& along = shape_.axes[axis];
        corners_[i][axis] = pixel % along.output * along.stride - along.pad;
        pixel = pixel / along.output;
      }
      Index offset = pixel;
#pragma unroll
      for (int axis = 0; axis < max_gemm_axes; ++axis) {
        offset = offset * shape_.axes[axis].input + corners_[i][axis];
      }
      windows_[i] = static_cast<const Element*>(a.input) + offset * pixel_stride_ +
                    group * shape_.channels.value;
    }
  }

  __device__ int steps() const { return (k_size_ + step_elements - 1) / step_elements; }

  __device__ __forceinline__ void start(unsigned stage, int step) const {
    const int place = step * step_elements + threadIdx.x % row_pieces * piece_elements;
    const unsigned target =
        stage + own_row() * warp_row_pitch + threadIdx.x % row_pieces * PIECE_BYTES;
    int tap = place / shape_.channels;
    int shifts[max_gemm_axes];
#pragma unroll
    for (int axis = max_gemm_axes - 1; axis >= 0; --axis) {
      shifts[axis] = tap % shape_.axes[axis].size * shape_.axes[axis].dilation;
      tap = tap / shape_.axes[axis].size;
    }
    const Index pixels =
        (Index{shifts[0]} * shape_.axes[1].input + shifts[1]) * shape_.axes[2].input + shifts[2];
    const Index offset = pixels * pixel_stride_ + place % shape_.channels;
#pragma unroll
    for (int i = 0; i < own_rows; ++i) {
      bool is_real = place < k_size_;
#pragma unroll
      for (int axis = 0; axis < max_gemm_axes; ++axis) {
        is_real &= static_cast<unsigned>(corners_[i][axis] + shifts[axis]) <
                   static_cast<unsigned>(shape_.axes[axis].input);
      }
      cp_async_cached<PIECE_BYTES>(target + i * rows_at_once * warp_row_pitch, windows_[i] + offset,
                                   is_real);
    }
#pragma unroll
    for (int row = 0; row < tile_columns; row += rows_at_once) {
      cp_async_cached<PIECE_BYTES>(target + (warp_tile_rows + row) * warp_row_pitch,
                                   filters_ + Index{row} * k_size_ + place,
                                   place < k_size_ && row < filters_left_);
    }
  }

 private:
  __device__ static int own_row() { return threadIdx.x / row_pieces; }

  const GemmShape& shape_;
  int k_size_;
  int pixel_stride_;
  int filters_left_;
  const Element* filters_;
  /// Where each row's window starts, which may be in the padding.
  const Element* windows_[own_rows];
  int corners_[own_rows][max_gemm_axes];
};

__device__ __forceinline__ void multiply_step(Sums<warp_columns> (&sums)[2], unsigned left_tile,
                                              unsigned right_tile) {
  const unsigned own_left = left_tile + lane() % 16 * warp_row_pitch + lane() / 16 * 16;
  const unsigned own_right =
      right_tile + (lane() % 8 + lane() / 16 * 8) * warp_row_pitch + lane() / 8 % 2 * 16;
#pragma unroll
  for (int byte = 0; byte < warp_step_bytes; byte += 32) {
    unsigned left[2][4];
    load_fragments<Element>(left[0], own_left + byte);
    load_fragments<Element>(left[1], own_left + 16 * warp_row_pitch + byte);
#pragma unroll
    for (int column = 0; column < warp_columns; column += 16) {
      unsigned right[4];
      load_fragments<Element>(right, own_right + column * warp_row_pitch + byte);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        mma<Element>(sums[half].values + column / 2, left[half], right);
        mma<Element>(sums[half].values + column / 2 + 4, left[half], right + 2);
      }
    }
  }
}

constexpr int staged_pitch = warp_columns + 8;

/// Finishes and stores 16 rows of a warp's sums, which lie row-major in shared memory.
template <int Count>
__device__ __forceinline__ void store_rows(const AmpereGemmArguments& a, const float* staged,
                                           int first_row, int first_filter, int group) {
  constexpr int row_lanes = warp_columns / Count;
#pragma unroll 2
  for (int item = lane(); item < 16 * row_lanes; item += warp_threads) {
    const int row = item / row_lanes;
    const int column = item % row_lanes * Count;
    if (first_row + row >= a.shape.rows || first_filter + column >= a.shape.columns) {
      continue;
    }
    const int filter = group * a.shape.columns + first_filter + column;
    const Index pixel = first_row + row;
    const Lanes<Element, Count> bias = load_optional<Element, Count>(a.epilogue.bias, filter);
    const Lanes<Element, Count> residual =
        load_optional<Element, Count>(a.epilogue.residual, pixel * a.pitches.residual + filter);
    Lanes<float, Count> sums = load_lanes<Count>(staged + row * staged_pitch + column);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      sums.at[i] += widen(bias.at[i]);
    }
    Finisher<Count>(a.epilogue, filter, filter + Count - 1)
        .template finish<true>(sums.at, residual.at);
    Lanes<Element, Count> results;
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      results.at[i] = convert<Element>(sums.at[i]);
    }
    store_lanes(static_cast<Element*>(a.output) + pixel * a.pitches.output + filter, results);
  }
}

extern "C" __global__ void __launch_bounds__(threads)
    convolve_tiles(const __grid_constant__ AmpereGemmArguments a) {
  extern __shared__ __align__(128) unsigned char shared[];
  const int block = blockIdx.x;
  const int first_filter = block % a.column_tiles * tile_columns;
  const int group = block / a.column_tiles % a.groups;
  const int first_row = block / a.column_tiles / a.groups * warp_tile_rows;
  const int warp = threadIdx.x / warp_threads;
  const int warp_row = warp % 4 * 32;
  const int warp_column = warp / 4 * warp_columns;
  const Loader loader(a, first_row, first_filter, group);
  pdl_wait_then_launch();

  const auto stage_of = [&](int step) {
    return shared_address(shared) + step % warp_stages * stage_bytes;
  };
  Sums<warp_columns> sums[2] = {};
  run_through_stages<warp_stages>(
      loader.steps(), [&](int step) { loader.start(stage_of(step), step); },
      [&](int step) {
        multiply_step(sums, stage_of(step) + warp_row * warp_row_pitch,
                      stage_of(step) + (warp_tile_rows + warp_column) * warp_row_pitch);
      });

  // The stages are free now, and turn the sums into whole rows.
  __syncthreads();
  float* staged = reinterpret_cast<float*>(shared) + warp * 16 * staged_pitch;
  constexpr int wide_lanes = 16 / sizeof(Element);
#pragma unroll
  for (int part = 0; part < 2; ++part) {
#pragma unroll
    for (int i = 0; i < warp_columns / 4; ++i) {
      float* pair = staged + fragment_row(i % 2) * staged_pitch + i / 2 * 8 + first_column();
      *reinterpret_cast<float2*>(pair) = {sums[part].values[2 * i], sums[part].values[2 * i + 1]};
    }
    __syncwarp();
    const int row = first_row + warp_row + 16 * part;
    if (a.shape.columns % wide_lanes == 0) {
      store_rows<wide_lanes>(a, staged, row, first_filter + warp_column, group);
    } else {
      store_rows<1>(a, staged, row, first_filter + warp_column, group);
    }
    __syncwarp();
  }
}

}  // namespace tenon::cuda
