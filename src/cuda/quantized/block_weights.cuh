#pragma once

// Loading and decoding the weights of a BlockMatMul. The module defines BITS as 4 or 8, and
// HAS_ZEROS.

#include "cuda/quantized/block_parameters.h"
#include "cuda/tiles/copies.cuh"
#include "cuda/tiles/mma.cuh"

namespace tenon::cuda {

constexpr int quant_bits = BITS;
constexpr bool has_zeros = HAS_ZEROS;
constexpr int word_quants = 32 / quant_bits;
constexpr int vector_quants = 4 * word_quants;
constexpr int chunk_quants = 4 * vector_quants;
constexpr int chunk_vectors = 4 * block_tile_columns;
constexpr float middle_quant = 1 << (quant_bits - 1);

template <int Count>
struct alignas(4 * Count) Words {
  unsigned words[Count];

  __device__ __forceinline__ float element(int index) const {
    if constexpr (sizeof(Element) == 4) {
      return __uint_as_float(words[index]);
    } else {
      return widen(Element{static_cast<unsigned short>(words[index / 2] >> index % 2 * 16)});
    }
  }
};

/// The scales, or the zeros, of a group's two columns.
using Pair = Words<sizeof(Element) / 2>;

template <int Count>
__device__ __forceinline__ Words<Count> load_weights(const Words<Count>* source) {
  Words<Count> loaded;
  load_streaming(loaded.words, source);
  return loaded;
}

/// Where the weights of one tile start.
struct Tile {
  const Words<4>* quants;
  const Pair* scales;
  const Pair* zeros;
  unsigned last_block;
  int block_shift;

  __device__ __forceinline__ Tile(const BlockWeights& weights, unsigned tile)
      : quants(static_cast<const Words<4>*>(weights.quants) +
               uint64{tile} * weights.chunks * chunk_vectors),
        scales(static_cast<const Pair*>(weights.scales) + uint64{tile} * weights.blocks * 8),
        zeros(static_cast<const Pair*>(weights.zeros) + uint64{tile} * weights.blocks * 8),
        last_block(weights.blocks - 1),
        block_shift(weights.block_shift) {}
};

/// What turns the quantised values of one block into weights, for a group's two columns.
struct Scaling {
  Pair scales;
  Pair zeros;

  __device__ __forceinline__ void load(const Tile& tile, unsigned group, unsigned position) {
    // The padding of the last chunk may lie past the last block.
    const unsigned index = min(position >> tile.block_shift, tile.last_block) * 8 + group;
    scales = load_weights(tile.scales + index);
    if constexpr (has_zeros) {
      zeros = load_weights(tile.zeros + index);
    }
  }

  /// A weight is (q - middle_quant + lift) * scale.
  __device__ __forceinline__ float lift(int half) const {
    return has_zeros ? middle_quant - zeros.element(half) : 0;
  }
};

/// A quantised value less the middle one. Its bits become the mantissa of a float whose exponent
/// makes the lowest of them count 1, which is much cheaper than a conversion.
__device__ __forceinline__ float centered_quant(unsigned word, int index) {
  const int shift = index * quant_bits % 16;
  const unsigned part = index < word_quants / 2 ? word : word >> 16;
  const unsigned mask = ((1 << quant_bits) - 1) << shift;
  const float spliced = __uint_as_float(splice(part, mask, (150 - shift) << 23));
  return spliced - (static_cast<float>(1 << (23 - shift)) + middle_quant);
}

__device__ __forceinline__ float weight_at(unsigned word, int index, const Scaling& scaling,
                                           int half) {
  const float quant = centered_quant(word, index);
  return (has_zeros ? quant + scaling.lift(half) : quant) * scaling.scales.element(half);
}

}  // namespace tenon::cuda
