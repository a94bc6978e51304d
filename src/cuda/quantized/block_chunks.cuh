#pragma once

// Multiplying one chunk of a tile of quantised values, on tensor cores or without them. A lane
// holds one vector of each of two columns. The module defines TENSOR_CORES, and VECTOR_BLOCKS as
// the number of blocks that a vector touches.
//
// The left operand lies in shared memory, in pieces of 16 bytes, as [chunk, piece, vector].

#include "cuda/quantized/block_weights.cuh"

namespace tenon::cuda {

constexpr bool uses_tensor_cores = TENSOR_CORES;
constexpr int vector_blocks = VECTOR_BLOCKS;
constexpr int piece_elements = 16 / sizeof(Element);
constexpr int vector_pieces = vector_quants / piece_elements;
constexpr int chunk_pieces = 4 * vector_pieces;
/// One mask takes quantised values i and i + 4 out of a word, so the elements of a piece are paired
/// likewise.
constexpr bool is_interleaved = uses_tensor_cores && quant_bits == 4;

using Piece = Words<4>;

/// A lane's part of a chunk.
struct Chunk {
  Words<4> quants[2];
  Scaling scalings[vector_blocks];

  /// Number `first + index`. The second part is a constant, which folds into the instructions.
  __device__ __forceinline__ void load(const Tile& tile, unsigned first, int index) {
    const Words<4>* own = tile.quants + (first * chunk_vectors + lane());
    quants[0] = load_weights(own + index * chunk_vectors);
    quants[1] = load_weights(own + index * chunk_vectors + warp_threads);
    const unsigned position = (4 * first + lane() % 4) * vector_quants + index * chunk_quants;
#pragma unroll
    for (int part = 0; part < vector_blocks; ++part) {
      scalings[part].load(tile, lane() / 4, position + part * vector_quants / vector_blocks);
    }
  }
};

#if TENSOR_CORES

constexpr unsigned twice(unsigned float16_bits, unsigned bfloat16_bits) {
  return (same<Element, float16> ? float16_bits : bfloat16_bits) * 0x10001;
}

/// Quantised values `index` and `index + 4`, less 8. They are spliced into 1024 for float16, which
/// has room for two quantised values in its mantissa, and into 128 for bfloat16.
__device__ __forceinline__ unsigned centered_quants(unsigned word, int index) {
  constexpr unsigned base = twice(0x6400, 0x4300);
  if (same<Element, float16> && index % 2 == 1) {
    constexpr unsigned sixteenth = 0x2c002c00;
    constexpr unsigned minus_72 = 0xd480d480;
    return fma_pair<Element>(splice(word >> 4 * (index - 1), 0x00f000f0, base), sixteenth,
                             minus_72);
  }
  constexpr unsigned one = twice(0x3c00, 0x3f80);
  constexpr unsigned minus_base_and_8 = twice(0xe408, 0xc308);
  return fma_pair<Element>(splice(word >> 4 * index, 0x000f000f, base), one, minus_base_and_8);
}

/// The two weights that meet word `index` of piece `piece`.
__device__ __forceinline__ unsigned weight_pair(const Chunk& chunk, int half, int piece,
                                                int index) {
  const Scaling& scaling = chunk.scalings[piece * vector_blocks / vector_pieces];
  if constexpr (quant_bits == 4) {
    constexpr unsigned minus_zero = 0x80008000;
    const unsigned scales = scaling.scales.words[0];
    unsigned offset = minus_zero;
    if constexpr (has_zeros) {
      constexpr unsigned minus_one = twice(0xbc00, 0xbf80);
      constexpr unsigned eight = twice(0x4800, 0x4100);
      const unsigned lifts = fma_pair<Element>(scaling.zeros.words[0], minus_one, eight);
      offset = spread(fma_pair<Element>(lifts, scales, minus_zero), half);
    }
    const unsigned quants = centered_quants(chunk.quants[half].words[piece], index);
    return fma_pair<Element>(quants, spread(scales, half), offset);
  } else {
    const unsigned word = chunk.quants[half].words[2 * piece + index / 2];
    return pack<Element>(weight_at(word, index % 2 * 2, scaling, half),
                         weight_at(word, index % 2 * 2 + 1, scaling, half));
  }
}

/// The weights are the fragment's 16 rows, and the rows of the left operand its 8 columns. The
/// order along K is of no account, as long as both have the same.
__device__ __forceinline__ void multiply_chunk(float (&sums)[4], const Chunk& chunk,
                                               const Piece* pieces) {
#pragma unroll
  for (int piece = 0; piece < vector_pieces; ++piece) {
    const Piece left = pieces[4 * piece];
#pragma unroll
    for (int index = 0; index < 4; index += 2) {
      const unsigned weights[4] = {
          weight_pair(chunk, 0, piece, index), weight_pair(chunk, 1, piece, index),
          weight_pair(chunk, 0, piece, index + 1), weight_pair(chunk, 1, piece, index + 1)};
      mma<Element>(sums, weights, left.words + index);
    }
  }
}

#else

/// For one row. Each lane sums its own vectors into sums[0] and sums[2], and scales once a block.
__device__ __forceinline__ void multiply_chunk(float (&sums)[4], const Chunk& chunk,
                                               const Piece* pieces) {
  constexpr int part_pieces = vector_pieces / vector_blocks;
#pragma unroll
  for (int part = 0; part < vector_blocks; ++part) {
    float products[2] = {};
    float total = 0;
#pragma unroll
    for (int piece = part * part_pieces; piece < (part + 1) * part_pieces; ++piece) {
      const Piece left = pieces[4 * piece];
#pragma unroll
      for (int index = 0; index < piece_elements; ++index) {
        const int quant = piece * piece_elements + index;
        total += left.element(index);
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const unsigned word = chunk.quants[half].words[quant / word_quants];
          products[half] += centered_quant(word, quant % word_quants) * left.element(index);
        }
      }
    }
    const Scaling& scaling = chunk.scalings[part];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float lifted = has_zeros ? products[half] + scaling.lift(half) * total : products[half];
      sums[2 * half] += lifted * scaling.scales.element(half);
    }
  }
}

#endif

}  // namespace tenon::cuda
