#pragma once

// A tile of 4-bit values times a single row, with half the instructions of block_chunks.cuh.
//
// The tensor cores multiply the raw values. One row would leave seven of a fragment's eight columns
// idle, so each column takes the row's elements of one vector of quantised values, and zeros
// elsewhere. The sums of the eight vectors of two chunks then come out apart, and are scaled
// afterwards:
//
//     sum (q - zero) scale x = scale (sum q x - zero sum x)
//
// The quantised values go through shared memory. If the module defines USES_TMA as 1, TMA brings
// them, so that the loads of the row do not queue behind them.

#include "cuda/quantized/block_chunks.cuh"
#if USES_TMA
#include "cuda/tiles/tma.cuh"
#endif

namespace tenon::cuda {

/// In float16, a quantised value in the low bits is a subnormal number, so a mask is all that it
/// needs. Quantised values 1 and 3 stay where they are, and count 16 times as much. In bfloat16
/// each is spliced into 128.
constexpr bool uses_subnormals = same<Element, float16>;

/// Quantised values `index` and `index + 4`.
__device__ __forceinline__ unsigned raw_quants(unsigned word, int index) {
  if constexpr (uses_subnormals) {
    return (word >> index / 2 * 8) & (0x000f000f << index % 2 * 4);
  } else {
    return splice(word >> 4 * index, 0x000f000f, 0x43004300);
  }
}

/// The sums of two chunks: for the even quantised values of each word, and for the odd ones.
struct RawSums {
  float parities[2][4] = {};

  /// `pieces` are the four that meet this lane's vector, if it is its turn, and otherwise zeros.
  __device__ __forceinline__ void multiply(const Words<4> (&quants)[2], const Piece* pieces) {
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const Piece left = pieces[word];
#pragma unroll
      for (int parity = 0; parity < 2; ++parity) {
        const unsigned weights[4] = {raw_quants(quants[0].words[word], parity),
                                     raw_quants(quants[1].words[word], parity),
                                     raw_quants(quants[0].words[word], parity + 2),
                                     raw_quants(quants[1].words[word], parity + 2)};
        mma<Element>(parities[parity], weights, left.words + 2 * parity);
      }
    }
  }

  /// `total` is the sum of the row's elements that met the vector.
  __device__ __forceinline__ float scaled(int half, int vector, float total,
                                          const Scaling& scaling) const {
    const float even = parities[0][2 * half + vector];
    const float odd = parities[1][2 * half + vector];
    const float zero = has_zeros ? scaling.zeros.element(half) : middle_quant;
    const float sum = uses_subnormals ? (16 * even + odd) * 0x1p20F - zero * total
                                      : even + odd - (zero + 128) * total;
    return sum * scaling.scales.element(half);
  }
};

/// Elements (0, 4), (2, 6), (1, 5) and (3, 7).
__device__ inline Piece by_parity(const Piece& piece) {
  const unsigned* from = piece.words;
  return {{__byte_perm(from[0], from[2], 0x5410), __byte_perm(from[1], from[3], 0x5410),
           __byte_perm(from[0], from[2], 0x7632), __byte_perm(from[1], from[3], 0x7632)}};
}

/// A warp's chunks. Its shared memory has the row, a vector of zeros, a barrier and then the
/// quantised values.
class Gemv {
 public:
  /// Starts loading the weights.
  __device__ __forceinline__ Gemv(char* shared, const Tile& tile, int first, int count)
      : pieces_(reinterpret_cast<Piece*>(shared)),
        quants_(reinterpret_cast<Words<4>*>(shared + row_header_bytes)),
        count_(count) {
    fetch_quants(tile.quants + first * chunk_vectors);
#pragma unroll
    for (int pair = 0; pair < pairs; ++pair) {
#pragma unroll
      for (int vector = 0; vector < 2; ++vector) {
        if (2 * pair < count) {
          const unsigned number = 4 * first + 8 * pair + first_column() + vector;
          scalings_[pair][vector].load(tile, lane() / 4, number * vector_quants);
        }
      }
    }
  }

  /// Takes `length` elements of the row, and zeros after them.
  __device__ __forceinline__ void stage(const Element* row, unsigned length) {
    Piece loaded[pairs] = {};
#pragma unroll
    for (int pair = 0; pair < pairs; ++pair) {
      const unsigned piece = pair * warp_threads + lane();
      if (piece * piece_elements < length) {
        loaded[pair] = reinterpret_cast<const Piece*>(row)[piece];
      }
    }
    if (lane() < vector_pieces) {
      pieces_[pairs * warp_threads + lane()] = {};
    }
    // Without this, the compiler saves registers by waiting for each load before it starts the
    // next.
    __syncwarp();
#pragma unroll
    for (int pair = 0; pair < pairs; ++pair) {
      pieces_[pair * warp_threads + lane()] = by_parity(loaded[pair]);
      // As loaded, each vector's pieces make up one column of a fragment.
      constexpr unsigned one = twice(0x3c00, 0x3f80);
      float totals[4] = {};
      mma<Element>(totals, {one, one, one, one}, loaded[pair].words);
      mma<Element>(totals, {one, one, one, one}, loaded[pair].words + 2);
      totals_[pair][0] = totals[0];
      totals_[pair][1] = totals[1];
    }
    __syncwarp();
  }

  /// Adds the lane's share of the sums of its two columns.
  __device__ __forceinline__ void multiply(float (&sums)[2]) const {
    await_quants();
#pragma unroll
    for (int pair = 0; pair < pairs; ++pair) {
      if (2 * pair >= count_) {
        break;
      }
      RawSums raw;
#pragma unroll
      for (int side = 0; side < 2; ++side) {
        const int vector = 4 * side + lane() % 4;
        const int place = lane() / 4 == vector ? 8 * pair + vector : 8 * pairs;
        if (side == 0 || 2 * pair + 1 < count_) {
          const Words<4>* own = quants_ + (2 * pair + side) * chunk_vectors + lane();
          raw.multiply({own[0], own[warp_threads]}, pieces_ + place * vector_pieces);
        }
      }
#pragma unroll
      for (int index = 0; index < 4; ++index) {
        const int vector = index % 2;
        sums[index / 2] +=
            raw.scaled(index / 2, vector, totals_[pair][vector], scalings_[pair][vector]);
      }
    }
  }

 private:
  static constexpr int pairs = most_held_chunks / 2;

#if USES_TMA
  __device__ __forceinline__ Barrier& arrival() const {
    return *reinterpret_cast<Barrier*>(pieces_ + pairs * warp_threads + vector_pieces);
  }

  __device__ __forceinline__ void fetch_quants(const Words<4>* source) {
    if (lane() == 0 && count_ > 0) {
      const unsigned bytes = count_ * chunk_vectors * sizeof(Words<4>);
      arrival().initialize(1);
      tma::fence();
      arrival().arrive_expecting(bytes);
      tma::load_async(shared_address(quants_), source, bytes, arrival(), l2_policy<true>());
    }
  }

  __device__ __forceinline__ void await_quants() const {
    if (count_ > 0) {
      arrival().await(0);
    }
  }
#else
  /// Each lane copies what it will read itself.
  __device__ __forceinline__ void fetch_quants(const Words<4>* source) {
    for (int vector = lane(); vector < count_ * chunk_vectors; vector += warp_threads) {
      cp_async_stream<true>(shared_address(quants_ + vector), source + vector, true);
    }
    cp_async_commit();
  }

  __device__ __forceinline__ void await_quants() const { cp_async_wait<0>(); }
#endif

  Piece* pieces_;
  Words<4>* quants_;
  int count_;
  Scaling scalings_[pairs][2];
  float totals_[pairs][2];
};

}  // namespace tenon::cuda
