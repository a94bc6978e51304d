// GEMMs with weights of 4 or 8 bits.
//
// With few rows, the time goes into waiting for memory. So a block takes just one tile of columns,
// its warps share K, and each loads its quantised values while the kernel before still
// runs. What is left for afterwards is one read of the left operand, and arithmetic.

#include "cuda/quantized/block_chunks.cuh"
#if TAKES_ROW
#include "cuda/quantized/block_row.cuh"
#endif

namespace tenon::cuda {

constexpr int group_rows = uses_tensor_cores ? 8 : 1;

extern __shared__ __align__(16) char block_memory[];

/// Where along K a piece starts, counted from the first chunk that the warp holds.
__device__ inline unsigned piece_position(unsigned piece) {
  return (piece / chunk_pieces * 4 + piece % 4) * vector_quants +
         piece / 4 % vector_pieces * piece_elements;
}

__device__ inline Piece interleave(const Piece& piece) {
  const unsigned* from = piece.words;
  return {{__byte_perm(from[0], from[2], 0x5410), __byte_perm(from[0], from[2], 0x7632),
           __byte_perm(from[1], from[3], 0x5410), __byte_perm(from[1], from[3], 0x7632)}};
}

/// Fills `count` pieces with `length` elements of a row, and then with zeros.
__device__ __forceinline__ void stage_aligned(Piece* pieces, const Element* row, int count,
                                              unsigned length) {
  constexpr int lane_pieces = most_held_chunks * chunk_pieces / warp_threads;
  const unsigned position = piece_position(lane());
  Piece loaded[lane_pieces] = {};
#pragma unroll
  for (int index = 0; index < lane_pieces; ++index) {
    const int step = index * warp_threads * piece_elements;
    if (position + step < length) {
      loaded[index] = *reinterpret_cast<const Piece*>(row + position + step);
    }
  }
  // Without this, the compiler saves registers by waiting for each load before it starts the next.
  __syncwarp();
#pragma unroll
  for (int index = 0; index < lane_pieces; ++index) {
    const int piece = index * warp_threads + lane();
    if (piece < count) {
      pieces[piece] = is_interleaved ? interleave(loaded[index]) : loaded[index];
    }
  }
}

__device__ inline void stage_elements(Piece* pieces, const Element* row, int count,
                                      unsigned length) {
#pragma unroll 1
  for (int place = lane(); place < count * piece_elements; place += warp_threads) {
    const int slot = place % piece_elements;
    const unsigned position =
        piece_position(place / piece_elements) + (is_interleaved ? slot / 2 + slot % 2 * 4 : slot);
    reinterpret_cast<Element*>(pieces)[place] = position < length ? row[position] : Element();
  }
}

/// Leaves a warp's sums in shared memory, as [row, column].
__device__ __forceinline__ void share_sums(float* shared, const float (&sums)[4], int rows) {
#pragma unroll
  for (int index = 0; index < 4; index += uses_tensor_cores ? 1 : 2) {
    const int row = first_column() + index % 2;
    const float sum = uses_tensor_cores
                          ? sums[index]
                          : across_row(sums[index], [](float one, float two) { return one + two; });
    if (row < rows) {
      shared[row * block_tile_columns + fragment_row(index / 2)] = sum;
    }
  }
}

/// The element of the output that a thread writes. What is added to it is asked for early, and
/// arrives while the warp multiplies.
struct Result {
  /// Negative if the thread has none.
  Index offset = -1;
  Element bias = Element();
  Element residual = Element();

  __device__ __forceinline__ void begin(const BlockMatMulArguments& a, int tile, int first_row,
                                        int rows) {
    if (threadIdx.x >= rows * block_tile_columns) {
      return;
    }
    const Index column = Index{tile} * block_tile_columns + threadIdx.x % block_tile_columns;
    if (column >= a.columns) {
      return;
    }
    offset = (first_row + threadIdx.x / block_tile_columns) * a.columns + column;
    if (a.bias != nullptr) {
      bias = static_cast<const Element*>(a.bias)[column];
    }
    if (a.residual != nullptr) {
      residual = static_cast<const Element*>(a.residual)[offset];
    }
  }

  /// For the whole block. Each warp has left its sums at the start of its part of `shared`.
  __device__ __forceinline__ void finish(const BlockMatMulArguments& a, const char* shared,
                                         int warp_pitch) const {
    __syncthreads();
    if (offset < 0) {
      return;
    }
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < most_block_warps; ++warp) {
      const auto* sums = reinterpret_cast<const float*>(shared + warp * warp_pitch);
      sum += warp * warp_threads < blockDim.x ? sums[threadIdx.x] : 0;
    }
    sum = op_minimum(op_maximum(sum + widen(bias) + widen(residual), a.low), a.high);
    write(a.output, offset, activate(a.activation, sum));
  }
};

/// A block has at least one thread for each of its results.
template <bool HoldsAll>
__device__ __forceinline__ void multiply_tile(const BlockMatMulArguments& a) {
  const int tile = static_cast<int>(blockIdx.x) / a.row_groups;
  const int first_row = static_cast<int>(blockIdx.x) % a.row_groups * group_rows;
  const int rows = min(a.rows - first_row, group_rows);
  // By a shuffle, so that the compiler knows that it is the same for all lanes.
  const int warp = __shfl_sync(whole_warp, threadIdx.x / warp_threads, 0);
  char* own = block_memory + warp * a.warp_pitch;
  const int end = min((warp + 1) * a.warp_chunks, static_cast<int>(a.weights.chunks));
  const Tile weights(a.weights, tile);

  Result result;
  float sums[4] = {};
  int first = warp * a.warp_chunks;
  do {
    const int count = min(end - first, a.held_chunks);
    Chunk chunks[most_held_chunks];
#pragma unroll
    for (int index = 0; index < most_held_chunks; ++index) {
      if (index < count) {
        chunks[index].load(weights, first, index);
      }
    }
    const unsigned start = static_cast<unsigned>(first) * chunk_quants;
    const unsigned length = start < a.k_size ? min(a.k_size - start, count * chunk_quants) : 0;
    const Element* left = static_cast<const Element*>(a.left) + Index{first_row} * a.k_size + start;
    pdl_wait_then_launch();
#pragma unroll 1
    for (int row = 0; row < rows; ++row, left += a.k_size) {
      auto* pieces = reinterpret_cast<Piece*>(own + row * a.row_pitch);
      if (a.is_aligned) {
        stage_aligned(pieces, left, count * chunk_pieces, length);
      } else {
        stage_elements(pieces, left, count * chunk_pieces, length);
      }
    }
    result.begin(a, tile, first_row, rows);
    __syncwarp();
    const Piece* pieces =
        reinterpret_cast<const Piece*>(own + min(lane() / 4, rows - 1) * a.row_pitch) + lane() % 4;
#pragma unroll
    for (int index = 0; index < most_held_chunks; ++index) {
      if (index < count) {
        multiply_chunk(sums, chunks[index], pieces + index * chunk_pieces);
      }
    }
    __syncwarp();
    first += a.held_chunks;
  } while (!HoldsAll && first < end);

  share_sums(reinterpret_cast<float*>(own), sums, rows);
  result.finish(a, block_memory, a.warp_pitch);
}

constexpr int most_threads = most_block_warps * warp_threads;
/// Where the registers allow, two of the largest blocks fit on a multiprocessor. One kernel can
/// then load while another runs.
constexpr int resident_blocks = uses_tensor_cores && vector_blocks == 1 && !has_zeros ? 2 : 1;

/// For warps that hold all their chunks at once.
extern "C" __global__ void __launch_bounds__(most_threads, resident_blocks)
    multiply_at_once(const __grid_constant__ BlockMatMulArguments a) {
  multiply_tile<true>(a);
}

extern "C" __global__ void __launch_bounds__(most_threads, 1)
    multiply_in_rounds(const __grid_constant__ BlockMatMulArguments a) {
  multiply_tile<false>(a);
}

#if TAKES_ROW
/// For one aligned row, and warps that hold all their chunks at once.
extern "C" __global__ void __launch_bounds__(most_threads, has_zeros ? 1 : 2)
    multiply_one_row(const __grid_constant__ BlockMatMulArguments a) {
  const int warp = __shfl_sync(whole_warp, threadIdx.x / warp_threads, 0);
  char* own = block_memory + warp * a.warp_pitch;
  const int first = warp * a.warp_chunks;
  const int count = min(static_cast<int>(a.weights.chunks) - first, a.warp_chunks);
  Gemv product(own, Tile(a.weights, blockIdx.x), first, count);
  const unsigned start = first * chunk_quants;
  const unsigned length = start < a.k_size ? min(a.k_size - start, count * chunk_quants) : 0;
  pdl_wait_then_launch();
  product.stage(static_cast<const Element*>(a.left) + start, length);
  Result result;
  result.begin(a, blockIdx.x, 0, 1);
  float sums[2] = {};
  product.multiply(sums);
  __syncwarp();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float sum = across_row(sums[half], [](float one, float two) { return one + two; });
    if (lane() % 4 == 0) {
      reinterpret_cast<float*>(own)[fragment_row(half)] = sum;
    }
  }
  result.finish(a, block_memory, a.warp_pitch);
}
#endif

/// For many rows: writes the weights out, for cuBLASLt. A warp takes a chunk of a tile at a time,
/// and a lane one word after another, so that both its loads and its stores are side by side.
extern "C" __global__ void dequantize_blocks(const __grid_constant__ DequantizeArguments a) {
  constexpr int column_words = block_chunk_bytes / 4;
  constexpr int lane_words = block_tile_columns * column_words / warp_threads;
  struct alignas(word_quants * sizeof(Element)) Weights {
    Element elements[word_quants];
  };
  pdl_wait_then_launch();
  const BlockWeights& weights = a.weights;
  for (Index item = warp_index(); item < a.tiles * weights.chunks; item += warp_count()) {
    const Index tile = item / weights.chunks;
    const unsigned chunk = item - tile * weights.chunks;
    const unsigned word = chunk * column_words + lane() % column_words;
    const Tile source(weights, a.first_tile + tile);
    const auto* own =
        reinterpret_cast<const Words<1>*>(source.quants + chunk * chunk_vectors) + lane();
    unsigned quants[lane_words];
    Scaling scalings[lane_words / 2];
#pragma unroll
    for (int index = 0; index < lane_words; ++index) {
      quants[index] = load_weights(own + index * warp_threads).words[0];
      if (index < lane_words / 2) {
        scalings[index].load(source, 2 * index + lane() / column_words, word * word_quants);
      }
    }
#pragma unroll
    for (int index = 0; index < lane_words; ++index) {
      Weights decoded;
#pragma unroll
      for (int quant = 0; quant < word_quants; ++quant) {
        decoded.elements[quant] =
            convert<Element>(weight_at(quants[index], quant, scalings[index % 4], index / 4));
      }
      const Index column = tile * block_tile_columns + 2 * index + lane() / column_words;
      static_cast<Weights*>(a.output)[column * weights.chunks * column_words + word] = decoded;
    }
  }
}

}  // namespace tenon::cuda
