// Convolutions and matmuls with few channels or few filters, with mma.sync. They are bound by
// memory, and would leave a large tile mostly empty.
//
// A block keeps the weights of some tiles of COLUMNS filters in shared memory. Each warp then takes
// 32 pixels at a time on its own, with no barrier, and loads its left fragments straight from the
// image through the L1 cache. A matmul does not care in which order K and the columns come, so the
// weights are arranged to suit: a lane loads pieces of PIECE neighbouring channels, 16 bytes a
// step, and ends up with neighbouring columns, which it stores in pieces of RESULT_PIECE.

#include "cuda/gemm/activation.cuh"
#include "cuda/tiles/copies.cuh"
#include "cuda/tiles/lanes.cuh"
#include "cuda/tiles/mma.cuh"

namespace tenon::cuda {

constexpr int lane_elements = 16 / sizeof(Element);
constexpr int lane_pieces = lane_elements / PIECE;
constexpr int step_pieces = 4 * lane_pieces;
constexpr int fragments = COLUMNS / 8;
constexpr int step_slices = fragments * warp_threads;
/// A lane has this many neighbouring columns of each 32.
constexpr int run_columns = COLUMNS < 32 ? COLUMNS / 4 : 8;
constexpr int run_fragments = run_columns / 2;
constexpr int lane_rows = thin_rows / 8;
/// Every piece of K needs the first bit, which every row has. No row has the second.
constexpr unsigned exists = 1U << thin_tap_bits;
constexpr unsigned never = 2 * exists;

struct alignas(sizeof(Element) * PIECE) Piece {
  Element at[PIECE];
};

/// One lane's 16 bytes of a step.
struct alignas(16) Slice {
  Piece pieces[lane_pieces];
};

/// A piece of K, or a pixel's window: its offset in the image, and a bit for each tap along each
/// axis. A piece lies on the image if the window has all its bits.
struct alignas(8) Reach {
  int offset;
  unsigned taps;
};

struct Tap {
  int number;
  int channel;
};

/// K runs along whatever is contiguous in the image.
__device__ inline Tap tap_of(const ThinGemmArguments& a, int piece) {
  const int k = piece * PIECE;
  return a.channel_stride == 1 ? Tap{k / a.shape.channels, k % a.shape.channels}
                               : Tap{k % a.taps, k / a.taps};
}

__device__ inline bool is_in_k(const ThinGemmArguments& a, int piece) {
  return piece * PIECE < a.shape.taps * a.shape.channels.value;
}

__device__ inline Reach reach_of_piece(const ThinGemmArguments& a, int piece) {
  Tap tap = tap_of(a, piece);
  Reach reach{tap.channel * a.channel_stride, exists};
  int first_bit = 0;
#pragma unroll
  for (int axis = max_gemm_axes - 1; axis >= 0; --axis) {
    const GemmAxis& along = a.shape.axes[axis];
    const int place = tap.number % along.size;
    tap.number = tap.number / along.size;
    reach.offset += place * along.dilation * a.axis_strides[axis];
    reach.taps |= 1U << (first_bit + place);
    first_bit += along.size.value;
  }
  return is_in_k(a, piece) ? reach : Reach{0, never};
}

__device__ inline Reach reach_of_window(const ThinGemmArguments& a, int pixel) {
  if (pixel >= a.shape.rows) {
    return {0, 0};
  }
  Reach reach{0, exists};
  int first_bit = 0;
#pragma unroll
  for (int axis = max_gemm_axes - 1; axis >= 0; --axis) {
    const GemmAxis& along = a.shape.axes[axis];
    const int corner = pixel % along.output * along.stride - along.pad;
    pixel = pixel / along.output;
    reach.offset += corner * a.axis_strides[axis];
    // The taps that start before a position.
    const auto before = [&](int position) {
      const int distance = max(position - corner, 0);
      const int taps =
          along.dilation == 1 ? distance : (distance + along.dilation - 1) / along.dilation;
      return 1U << (first_bit + min(taps, along.size.value));
    };
    reach.taps |= before(along.input) - before(0);
    first_bit += along.size.value;
  }
  return {reach.offset + pixel * a.image_stride, reach.taps};
}

struct ColumnTile {
  int group;
  int first_filter;
};

/// The block's tile of this number.
__device__ inline ColumnTile tile_of(const ThinGemmArguments& a, int number) {
  const int tile = static_cast<int>(blockIdx.x) % a.column_blocks * a.block_tiles + number;
  return {tile / a.column_tiles, tile % a.column_tiles * COLUMNS};
}

/// One tile's, as [step, fragment, lane].
__device__ inline void load_weights(const ThinGemmArguments& a, Slice* weights, ColumnTile tile) {
  const int fragment = threadIdx.x / warp_threads % fragments;
  const int filter = tile.first_filter + fragment / run_fragments * 32 + lane() / 8 * run_columns +
                     fragment % run_fragments * 2 + lane() / 4 % 2;
  const Element* taps =
      static_cast<const Element*>(a.filters) +
      (Index{tile.group} * a.shape.columns + filter) * a.shape.taps * a.padded_channels;
#pragma unroll(lane_pieces == 1 ? 4 : 1)
  for (int item = threadIdx.x; item < a.steps * step_slices; item += block_threads) {
    Slice slice;
#pragma unroll
    for (int i = 0; i < lane_pieces; ++i) {
      const int piece = item / step_slices * step_pieces + 4 * i + lane() % 4;
      const Tap tap = tap_of(a, piece);
      slice.pieces[i] = load_if<Piece>(filter < a.shape.columns && is_in_k(a, piece),
                                       taps + tap.number * a.padded_channels + tap.channel);
    }
    weights[item] = slice;
  }
}

__device__ __forceinline__ Words<16> as_operand(const Slice& slice) {
  Words<16> operand = same_bits<Words<16>>(slice);
  if constexpr (same<Element, float32>) {
#pragma unroll
    for (unsigned& word : operand.words) {
      word = as_tf32(__uint_as_float(word));
    }
  }
  return operand;
}

using Run = Lanes<Element, run_columns>;
using Part = Lanes<Element, RESULT_PIECE>;

/// The first `count` of a run, which may be all of it. The rest are zeros.
__device__ __forceinline__ Run load_run(const void* memory, Index offset, int count) {
  Part parts[run_columns / RESULT_PIECE];
#pragma unroll
  for (int i = 0; i < run_columns; i += RESULT_PIECE) {
    parts[i / RESULT_PIECE] =
        load_if<Part>(i < count, static_cast<const Element*>(memory) + offset + i);
  }
  return same_bits<Run>(parts);
}

__device__ __forceinline__ void store_run(Element* target, const Run& run, int count) {
  const auto parts = same_bits<Lanes<Part, run_columns / RESULT_PIECE>>(run);
#pragma unroll
  for (int i = 0; i < run_columns; i += RESULT_PIECE) {
    if (i < count) {
      store_whole(target + i, parts.at[i / RESULT_PIECE]);
    }
  }
}

class Warp {
 public:
  __device__ Warp(const ThinGemmArguments& a, const Slice* weights, const Reach* pieces)
      : a_(a), weights_(weights), pieces_(pieces) {}

  /// The next step's loads are on their way during each step, and during the epilogue.
  __device__ __forceinline__ void run(int row, int row_step) {
    find_windows(row);
    load(0, 0);
    if (row_step >= a_.shape.rows) {
      prefetch_steps();
    }
#pragma unroll 1
    for (int tile = 0; row < a_.shape.rows;) {
      const int next_tile = tile + 1 < a_.block_tiles ? tile + 1 : 0;
      const int next_row = next_tile == 0 ? row + row_step : row;
      float sums[2][fragments][4] = {};
#pragma unroll 1
      for (int step = 0; step < a_.steps; ++step) {
        Words<16> left[lane_rows];
#pragma unroll
        for (int i = 0; i < lane_rows; ++i) {
          left[i] = as_operand(coming_[i]);
        }
        const bool is_last = step + 1 == a_.steps;
        if (is_last && next_tile == 0) {
          find_windows(next_row);
        }
        load(is_last ? next_tile : tile, is_last ? 0 : step + 1);
        multiply(sums, left, tile, step);
      }
      finish(sums, row, tile_of(a_, tile));
      tile = next_tile;
      row = next_row;
    }
  }

 private:
  __device__ __forceinline__ void find_windows(int first_row) {
    const Reach own = reach_of_window(a_, first_row + lane());
#pragma unroll
    for (int i = 0; i < lane_rows; ++i) {
      windows_[i] = {__shfl_sync(whole_warp, own.offset, fragment_row(i)),
                     __shfl_sync(whole_warp, own.taps, fragment_row(i))};
    }
  }

  /// Calls visit(row, number of the piece, whether it lies on the image, its address).
  template <typename Visitor>
  __device__ __forceinline__ void for_own_pieces(int tile, int step, Visitor visit) const {
    const int group_offset = tile_of(a_, tile).group * a_.shape.channels.value * a_.channel_stride;
#pragma unroll
    for (int i = 0; i < lane_pieces; ++i) {
      const Reach piece = pieces_[step * step_pieces + 4 * i + lane() % 4];
#pragma unroll
      for (int row = 0; row < lane_rows; ++row) {
        const int offset = windows_[row].offset + piece.offset + group_offset;
        visit(row, i, (piece.taps & ~windows_[row].taps) == 0,
              static_cast<const Element*>(a_.input) + offset);
      }
    }
  }

  __device__ __forceinline__ void load(int tile, int step) {
    for_own_pieces(tile, step, [&](int row, int piece, bool is_real, const Element* source) {
      coming_[row].pieces[piece] = load_if<Piece>(is_real, source);
    });
  }

  /// A warp with only one turn would wait for memory at every step.
  __device__ __forceinline__ void prefetch_steps() const {
#pragma unroll 1
    for (int step = 1; step < a_.steps; ++step) {
      for_own_pieces(0, step, [&](int, int piece, bool is_real, const Element* source) {
        if (piece == 0 && is_real) {
          prefetch_to_l1(source);
        }
      });
    }
  }

  __device__ __forceinline__ void multiply(float (&sums)[2][fragments][4],
                                           const Words<16> (&left)[lane_rows], int tile,
                                           int step) const {
    const bool has_second_run = tile_of(a_, tile).first_filter + 32 < a_.shape.columns;
    const Slice* slices = weights_ + (tile * a_.steps + step) * step_slices + lane();
#pragma unroll
    for (int fragment = 0; fragment < fragments; ++fragment) {
      if (fragment == run_fragments && !has_second_run) {
        break;
      }
      const Words<16> right = as_operand(slices[fragment * warp_threads]);
#pragma unroll
      for (int word = 0; word < 4; word += 2) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const unsigned* upper = left[2 * half].words + word;
          const unsigned* lower = left[2 * half + 1].words + word;
          mma<Element>(sums[half][fragment], {upper[0], lower[0], upper[1], lower[1]},
                       right.words + word);
        }
      }
    }
  }

  __device__ __forceinline__ void finish(const float (&sums)[2][fragments][4], int first_row,
                                         ColumnTile tile) const {
#pragma unroll
    for (int fragment = 0; fragment < fragments; fragment += run_fragments) {
      const int filter = tile.first_filter + fragment * 8 + lane() % 4 * run_columns;
      const int count = a_.shape.columns - filter;
      if (count <= 0) {
        break;
      }
      const int column = tile.group * a_.shape.columns + filter;
      const Run bias = load_run(a_.epilogue.bias, column, a_.epilogue.bias == nullptr ? 0 : count);
      Run runs[lane_rows];
#pragma unroll
      for (int i = 0; HAS_RESIDUAL && i < lane_rows; ++i) {
        const Index row = min(first_row + fragment_row(i), a_.shape.rows - 1);
        runs[i] = load_run(a_.epilogue.residual, row * a_.pitches.residual + column, count);
      }
      Finisher<run_columns> finisher(a_.epilogue, column, column + count - 1);
#pragma unroll
      for (int i = 0; i < lane_rows; ++i) {
        float own[run_columns];
#pragma unroll
        for (int j = 0; j < run_columns; ++j) {
          own[j] = sums[i / 2][fragment + j / 2][i % 2 * 2 + j % 2] + widen(bias.at[j]);
        }
        finisher.template finish<HAS_RESIDUAL>(own, runs[i].at);
#pragma unroll
        for (int j = 0; j < run_columns; ++j) {
          runs[i].at[j] = convert<Element>(own[j]);
        }
        if (const Index row = first_row + fragment_row(i); row < a_.shape.rows) {
          store_run(static_cast<Element*>(a_.output) + row * a_.pitches.output + column, runs[i],
                    count);
        }
      }
    }
  }

  const ThinGemmArguments& a_;
  const Slice* weights_;
  const Reach* pieces_;
  Reach windows_[lane_rows];
  Slice coming_[lane_rows];
};

extern "C" __global__ void __launch_bounds__(block_threads, thin_resident_blocks(COLUMNS))
    convolve_thin(const __grid_constant__ ThinGemmArguments a) {
  extern __shared__ __align__(128) unsigned char shared[];
  auto* weights = reinterpret_cast<Slice*>(shared);
  auto* pieces = reinterpret_cast<Reach*>(weights + a.block_tiles * a.steps * step_slices);
  if (a.has_fresh_weights) {
    pdl_wait_then_launch();
  }
#pragma unroll 1
  for (int tile = 0; tile < a.block_tiles; ++tile) {
    load_weights(a, weights + tile * a.steps * step_slices, tile_of(a, tile));
  }
  for (int piece = threadIdx.x; piece < a.steps * step_pieces; piece += block_threads) {
    pieces[piece] = reach_of_piece(a, piece);
  }
  __syncthreads();
  if (!a.has_fresh_weights) {
    pdl_wait_then_launch();
  }
  if (const int warp = threadIdx.x / warp_threads; warp < a.warps) {
    const int row_block = static_cast<int>(blockIdx.x) / a.column_blocks;
    const int row_blocks = static_cast<int>(gridDim.x) / a.column_blocks;
    Warp(a, weights, pieces)
        .run((row_block * a.warps + warp) * thin_rows, row_blocks * a.warps * thin_rows);
  }
}

}  // namespace tenon::cuda
