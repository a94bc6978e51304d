#pragma once

// The two matmuls of flash_training.cu. Each has a warp's 16 rows in registers on the left, and
// a tile in shared memory on the right.
//
// Float32 goes through the tensor cores as TF32. Unless the module defines ROUNDS, each float is
// the sum of two such parts, and three matmuls give float32's accuracy.

#include "cuda/tiles/ampere.cuh"
#include "cuda/training/training_parameters.h"

namespace tenon::cuda {

constexpr int head_size = HEAD_SIZE;
constexpr int walked = walked_positions(head_size, sizeof(Element));
constexpr int pitch = head_size + tile_padding;

#ifndef PTX_TF32

/// A warp's own rows. A thread has pairs of neighbours, numbered as in Sums.
struct OwnRows : Operand<head_size> {
  /// Null stands for zeros.
  __device__ __forceinline__ void load_pair(int pair, const Element* source) {
    words[pair / 4][pair % 4] = source == nullptr ? 0 : *reinterpret_cast<const unsigned*>(source);
  }
  __device__ __forceinline__ float operator[](int i) const {
    return widen(Element{static_cast<unsigned short>(words[i / 8][i / 2 % 4] >> i % 2 * 16)});
  }
};

__device__ inline void store_pair(Element* target, float first, float second) {
  *reinterpret_cast<unsigned*>(target) = pack(first, second);
}

/// left x tile^T.
__device__ __forceinline__ Sums<walked> products_with(const OwnRows& left, const Element* tile) {
  Sums<walked> sums{};
  multiply_by_transpose<pitch * sizeof(Element), walked, head_size>(sums, left,
                                                                    shared_address(tile));
  return sums;
}

/// sums += left x tile.
__device__ __forceinline__ void add_product(Sums<head_size>& sums, const Sums<walked>& left,
                                            const Element* tile) {
  Operand<walked> narrowed;
  narrow(left, narrowed);
  multiply<pitch * sizeof(Element)>(sums, narrowed, shared_address(tile));
}

#else

struct OwnRows : Sums<head_size> {
  __device__ __forceinline__ void load_pair(int pair, const float* source) {
    const float2 both = source == nullptr ? float2{} : *reinterpret_cast<const float2*>(source);
    values[2 * pair] = both.x;
    values[2 * pair + 1] = both.y;
  }
  __device__ __forceinline__ float operator[](int i) const { return values[i]; }
};

__device__ inline void store_pair(float* target, float first, float second) {
  *reinterpret_cast<float2*>(target) = {first, second};
}

template <int Count>
struct Parts {
  unsigned high[Count];
  unsigned low[Count];

  __device__ __forceinline__ explicit Parts(const float (&values)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      high[i] = as_tf32(values[i]);
      low[i] = __float_as_uint(values[i] - __uint_as_float(high[i]));
    }
  }
};

/// sums += left x right. A thread's two neighbours in `left` take the places of the columns that
/// mma gives it, so right(step, column) is the pair that meets them, of 8 rows from `step` on.
template <int Columns, int HeadSize, typename Right>
__device__ __forceinline__ void multiply_floats(Sums<Columns>& sums, const Sums<HeadSize>& left,
                                                Right right) {
#pragma unroll
  for (int step = 0; step < HeadSize; step += 8) {
    const float* own = left.values + step / 2;
    const Parts<4> first({own[0], own[2], own[1], own[3]});
#pragma unroll
    for (int column = 0; column < Columns; column += 8) {
      const float2 pair = right(step + first_column(), column + lane() / 4);
      const Parts<2> second({pair.x, pair.y});
#ifdef ROUNDS
      multiply_fragment(sums.values + column / 2, first.high, second.high);
#else
      // The tensor cores cut their sums off, so a long one is kept outside them.
      float few[4] = {};
      multiply_fragment(few, first.low, second.high);
      multiply_fragment(few, first.high, second.low);
      multiply_fragment(few, first.high, second.high);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sums.values[column / 2 + i] += few[i];
      }
#endif
    }
  }
}

__device__ __forceinline__ Sums<walked> products_with(const OwnRows& left, const float* tile) {
  Sums<walked> sums{};
  multiply_floats<walked, head_size>(sums, left, [&](int step, int column) {
    return *reinterpret_cast<const float2*>(tile + column * pitch + step);
  });
  return sums;
}

__device__ __forceinline__ void add_product(Sums<head_size>& sums, const Sums<walked>& left,
                                            const float* tile) {
  multiply_floats(sums, left, [&](int step, int column) {
    return float2{tile[step * pitch + column], tile[(step + 1) * pitch + column]};
  });
}

#endif

}  // namespace tenon::cuda
