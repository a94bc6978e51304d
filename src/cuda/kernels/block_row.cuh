#pragma once

// A tile of 4-bit codes times a single row, with half the instructions of block_chunks.cuh.
//
// The tensor cores multiply the raw codes. One row would leave seven of a fragment's eight columns
// idle, so each column takes the row's elements of one vector of codes, and zeros elsewhere. The
// sums of the eight vectors of two chunks then come out apart, and are scaled afterwards:
//
//     sum (code - zero) scale x = scale (sum code x - zero sum x)

#include "block_chunks.cuh"

namespace tenon::cuda {

/// In float16, a code in the low bits is a subnormal number, so a mask is all that it needs. Codes
/// 1 and 3 stay where they are, and count 16 times as much. In bfloat16 each is spliced into 128.
constexpr bool uses_subnormals = same<Element, float16>;

/// Codes `index` and `index + 4`.
__device__ __forceinline__ unsigned raw_codes(unsigned word, int index) {
  if constexpr (uses_subnormals) {
    return (word >> index / 2 * 8) & (0x000f000f << index % 2 * 4);
  } else {
    return splice(word >> 4 * index, 0x000f000f, 0x43004300);
  }
}

/// The sums of two chunks: for the even codes of each word, and for the odd ones.
struct RawSums {
  float parities[2][4] = {};

  /// `pieces` are the four that meet this lane's vector, if it is its turn, and otherwise zeros.
  __device__ __forceinline__ void multiply(const Words<4> (&codes)[2], const Piece* pieces) {
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const Piece left = pieces[word];
#pragma unroll
      for (int parity = 0; parity < 2; ++parity) {
        const unsigned weights[4] = {raw_codes(codes[0].words[word], parity),
                                     raw_codes(codes[1].words[word], parity),
                                     raw_codes(codes[0].words[word], parity + 2),
                                     raw_codes(codes[1].words[word], parity + 2)};
        multiply_fragment(parities[parity], weights, left.words + 2 * parity);
      }
    }
  }

  /// `total` is the sum of the row's elements that met the vector.
  __device__ __forceinline__ float scaled(int half, int vector, float total,
                                          const Scaling& scaling) const {
    const float even = parities[0][2 * half + vector];
    const float odd = parities[1][2 * half + vector];
    const float zero = has_zeros ? scaling.zeros.element(half) : middle_code;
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

__device__ inline void prefetch_weights(const void* start, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
  uint64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(start),
               "r"(bytes), "l"(policy));
#endif
}

/// A warp's chunks, `Early` of which are loaded while the kernel before still runs.
template <int Early>
class RowProduct {
 public:
  __device__ __forceinline__ RowProduct(const Tile& tile, int first, int count)
      : tile_(tile), first_(first), count_(count) {
    if (Early < most_held_chunks && lane() == 0 && count > Early) {
      prefetch_weights(tile.codes + (first + Early) * chunk_vectors,
                       (count - Early) * chunk_vectors * 16);
    }
#pragma unroll
    for (int pair = 0; pair < pairs; ++pair) {
#pragma unroll
      for (int vector = 0; vector < 2; ++vector) {
        if (2 * pair < count) {
          const unsigned number = 4 * first + 8 * pair + first_column() + vector;
          scalings_[pair][vector].load(tile, lane() / 4, number * vector_codes);
        }
      }
    }
    load_codes<0, Early>();
  }

  /// Puts `length` elements in shared memory, and zeros after them, up to one vector past the
  /// chunks.
  __device__ __forceinline__ void stage(Piece* shared, const Element* row, unsigned length) {
    Piece loaded[pairs] = {};
#pragma unroll
    for (int pair = 0; pair < pairs; ++pair) {
      const unsigned piece = pair * warp_threads + lane();
      if (piece * piece_elements < length) {
        loaded[pair] = reinterpret_cast<const Piece*>(row)[piece];
      }
    }
    load_codes<Early, most_held_chunks>();
    if (lane() < vector_pieces) {
      shared[pairs * warp_threads + lane()] = {};
    }
    // Without this, the compiler saves registers by waiting for each load before it starts the
    // next.
    __syncwarp();
#pragma unroll
    for (int pair = 0; pair < pairs; ++pair) {
      shared[pair * warp_threads + lane()] = by_parity(loaded[pair]);
      // As loaded, each vector's pieces make up one column of a fragment.
      constexpr unsigned one = twice(0x3c00, 0x3f80);
      float totals[4] = {};
      multiply_fragment(totals, {one, one, one, one}, loaded[pair].words);
      multiply_fragment(totals, {one, one, one, one}, loaded[pair].words + 2);
      totals_[pair][0] = totals[0];
      totals_[pair][1] = totals[1];
    }
    __syncwarp();
  }

  /// Adds the lane's share of the sums of its two columns.
  __device__ __forceinline__ void multiply(const Piece* shared, float (&sums)[2]) const {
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
          raw.multiply(codes_[2 * pair + side], shared + place * vector_pieces);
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

  template <int Begin, int End>
  __device__ __forceinline__ void load_codes() {
    const Words<4>* own = tile_.codes + (static_cast<unsigned>(first_) * chunk_vectors + lane());
#pragma unroll
    for (int index = Begin; index < End; ++index) {
      if (index < count_) {
        codes_[index][0] = load_weights(own + index * chunk_vectors);
        codes_[index][1] = load_weights(own + index * chunk_vectors + warp_threads);
      }
    }
  }

  const Tile& tile_;
  int first_;
  int count_;
  Words<4> codes_[most_held_chunks][2];
  Scaling scalings_[pairs][2];
  float totals_[pairs][2];
};

}  // namespace tenon::cuda
