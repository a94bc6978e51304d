#pragma once

// The two matmuls of flash_training.cu. Each has a warp's 16 rows in registers on the left, and
// a tile in shared memory on the right.
//
// Float32 goes through the tensor cores as TF32. Unless the module defines ROUNDS, each float is
// the sum of two such parts, and three matmuls give float32's accuracy.

#include "cuda/tiles/copies.cuh"
#include "cuda/tiles/mma.cuh"
#include "cuda/training/training_parameters.h"

namespace tenon::cuda {

constexpr int head_size = HEAD_SIZE;
constexpr int walked = walked_positions(head_size, sizeof(Element));
constexpr int pitch = head_size + tile_padding;

/// A warp's own rows. A thread has pairs of neighbours, numbered as in Sums.
template <typename T>
struct WarpRows : Operand<T, head_size> {
  using Operand<T, head_size>::words;

  /// Null stands for zeros.
  __device__ __forceinline__ void load_pair(int pair, const T* source) {
    words[pair / 4][pair % 4] = source == nullptr ? 0 : *reinterpret_cast<const unsigned*>(source);
  }
  __device__ __forceinline__ float operator[](int i) const {
    return widen(T{static_cast<unsigned short>(words[i / 8][i / 2 % 4] >> i % 2 * 16)});
  }
};

template <typename T>
__device__ inline void store_pair(T* target, float first, float second) {
  *reinterpret_cast<unsigned*>(target) = pack<T>(first, second);
}

/// left x tile^T.
template <typename T>
__device__ __forceinline__ Sums<walked> products_with(const WarpRows<T>& left, const T* tile) {
  Sums<walked> sums{};
  multiply_by_transpose<pitch * sizeof(T), walked, head_size>(sums, left, shared_address(tile));
  return sums;
}

/// sums += left x tile.
template <typename T>
__device__ __forceinline__ void add_product(Sums<head_size>& sums, const Sums<walked>& left,
                                            const T* tile) {
  Operand<T, walked> narrowed;
  narrow(left, narrowed);
  multiply<pitch * sizeof(T)>(sums, narrowed, shared_address(tile));
}

template <>
struct WarpRows<float> : Sums<head_size> {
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
      mma<float>(sums.values + column / 2, first.high, second.high);
#else
      // The tensor cores cut their sums off, so a long one is kept outside them.
      float few[4] = {};
      mma<float>(few, first.low, second.high);
      mma<float>(few, first.high, second.low);
      mma<float>(few, first.high, second.high);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sums.values[column / 2 + i] += few[i];
      }
#endif
    }
  }
}

__device__ __forceinline__ Sums<walked> products_with(const WarpRows<float>& left,
                                                      const float* tile) {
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

using OwnRows = WarpRows<Element>;

}  // namespace tenon::cuda
